"""The export engine. It knows samples and named tensors, and nothing of pixels."""
