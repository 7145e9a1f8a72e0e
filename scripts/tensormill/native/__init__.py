"""The loops over pixels and bytes, as machine code."""
