"""A model's immutable state, and the statistics that are fitted to it."""
