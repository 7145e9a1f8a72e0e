"""Writing weight files, a block at a time."""
