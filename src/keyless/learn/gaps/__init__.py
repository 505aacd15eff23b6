"""Filling missing cells: from real donors by chained equations, or from the user's graph."""
