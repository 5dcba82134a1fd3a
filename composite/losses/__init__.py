"""Losses, as pure functions of tensors. Each returns a scalar."""
