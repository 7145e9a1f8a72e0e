"""Pretrained weights: reading them, fitting them to a model, and remapping their heads."""
