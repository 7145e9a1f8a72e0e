"""Proving that an export equals what the model's own framework makes."""
