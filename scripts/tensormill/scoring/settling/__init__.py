"""Settling, once for a score, what each output's bytes mean, and reading them accordingly."""
