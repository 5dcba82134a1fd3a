"""The training loop, base training, increments, and the registries of terms and methods."""
