"""Measuring the dependence that the tables hide, updating it, and tying a network to it."""
