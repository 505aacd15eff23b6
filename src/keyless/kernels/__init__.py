"""Compiled loops. Only this package imports numba.

A kernel calls only kernels of its own file, because numba's cache goes stale across files. The
one exception is `lanes`: after changing it, delete the cached kernels.
"""
