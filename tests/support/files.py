"""Directory trees of empty files, which are enough for code that opens no image."""

import re
from pathlib import Path


def expand_braces(pattern):
    """Return the paths that `pattern` denotes, such as a/1 and b/1 for "{a,b}/1"."""
    if not (match := re.search(r"\{([^{}]*)}", pattern)):
        return [pattern]
    prefix, suffix = pattern[: match.start()], pattern[match.end() :]
    return [path for name in match[1].split(",") for path in expand_braces(prefix + name + suffix)]


def create_files(*patterns, root="tree"):
    """Create the files `patterns` under `root`. A (name, text) pair gives a file its content."""
    for pattern in patterns:
        pattern, text = (pattern, "") if isinstance(pattern, str) else pattern
        for name in expand_braces(pattern):
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text, encoding="utf-8", newline="")
    return Path(root)
