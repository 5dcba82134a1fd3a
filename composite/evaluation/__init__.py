"""Evaluation of a model on a benchmark's sessions or on a directory."""
