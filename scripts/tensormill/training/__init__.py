"""Running the user's training command, keeping every run, and publishing results."""
