"""The model directory: its manifest, its tensor files, and their mapping to a state."""
