"""Probabilities and draws from a network."""
