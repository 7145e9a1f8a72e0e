"""Reading checkpoints and pickles."""
