"""The datasets and loaders that training code imports."""
