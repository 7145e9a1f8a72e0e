"""Writing fixed/."""
