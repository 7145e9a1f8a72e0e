"""Whether a split's transforms make batches that the model and its loss can take."""
