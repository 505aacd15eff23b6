"""Putting together one population from published tables, samples and files of members."""
