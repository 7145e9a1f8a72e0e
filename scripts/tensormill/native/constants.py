"""The numbers that the kernels and their callers share."""

# How many pixels each filter spans when enlarging. A kernel knows a filter by its place here.
FILTERS = {"box": 1, "bilinear": 2, "hamming": 2, "bicubic": 4, "lanczos": 6}
STRIP = 64  # rows that are turned on their side at once
PLACES = 22  # binary places of a weight
