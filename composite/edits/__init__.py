"""Edits of a trained model, as functions from one state to the next."""
