"""torch's .pt files, read and written with NumPy alone."""
