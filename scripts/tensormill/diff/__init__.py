"""`tensormill diff`: why someone else's .bin files differ from ours."""
