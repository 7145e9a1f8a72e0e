"""A preflight for PaddleOCR fine-tuning: it finds, and repairs, what training would hide."""
