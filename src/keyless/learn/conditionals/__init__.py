"""Estimating each column given its parents."""
