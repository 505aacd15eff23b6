"""Frozen values on integer codes. A column is its position in the codebook."""
