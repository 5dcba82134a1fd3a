"""Text that is safe to print."""


def escape_control_characters(text: str) -> str:
    """Escape the unprintable characters of `text`, which a terminal could interpret."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
