"""Where outputs come from: a timm model, ONNX Runtime, or the files of a device."""
