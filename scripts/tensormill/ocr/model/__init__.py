"""Building the model and training it for a few steps, in processes of the Paddle env."""
