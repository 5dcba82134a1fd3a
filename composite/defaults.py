"""Defaults that `--help` prints. This module has no imports, so that `--help` is fast."""

UNKNOWN_RATE = 0.05
"""The target false rejection rate: the fraction of known-class images predicted as unknown."""
