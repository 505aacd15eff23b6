"""Filling missing cells by chained equations, with real donors."""
