"""Turn raw ML data and weights into exactly what the next tool needs, and prove it."""
