"""Clips to tensors: waveforms or features, with their transcripts."""
