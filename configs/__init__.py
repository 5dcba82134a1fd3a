"""The named configs, as package data."""
