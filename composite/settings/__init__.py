"""The settings schema, and the configs and overrides that change it."""
