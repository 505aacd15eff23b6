"""The model file: a zip of one JSON manifest and one block of numbers."""

from keyless.io.model_file.archive import load, save

__all__ = ["load", "save"]
