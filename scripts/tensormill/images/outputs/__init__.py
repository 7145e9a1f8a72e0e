"""Everything in an export but its .bin files."""
