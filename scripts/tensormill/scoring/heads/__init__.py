"""Heads decode a model's outputs into what a task measures. Each task lists its own."""
