"""Giving each recipient a real donor's record: a hot deck on what the model predicts."""
