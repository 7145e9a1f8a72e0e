"""The loops over pixels, as machine code."""
