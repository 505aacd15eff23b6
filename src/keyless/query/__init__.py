"""Answers to questions, and how far each can be trusted."""
