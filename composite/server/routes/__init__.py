"""The HTTP routes, by resource. Their docstrings are the text of /docs."""
