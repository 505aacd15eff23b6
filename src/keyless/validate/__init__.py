"""Checks of a model against what its tables really show."""
