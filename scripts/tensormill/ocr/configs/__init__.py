"""PaddleOCR's config files and overrides."""
