"""Recipes: what is done to an image, step by step."""
