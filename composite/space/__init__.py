"""The composite feature space, and nearest-prototype classification in it."""
