"""Locations: folders, files and archives, made ready for a stage to read."""
