"""Training from a request to a saved model."""
