"""Helpers that several test modules share."""

from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
SAVED_MODELS_DIRECTORY = PROJECT_DIRECTORY / "tests" / "saved_models"
SHORT_SCHEDULE = {"base.epochs": 4, "increment.steps": 10}
FIXED_SPACE = {"base.tuning.blocks": 0, "space.select": False}
"""For models whose backbone and part weights must not depend on their first images."""
