"""The public model object."""
