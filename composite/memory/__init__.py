"""Stored exemplars of earlier sessions, and their selection."""
