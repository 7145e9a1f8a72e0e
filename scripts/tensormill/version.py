"""The release number. It has a module of its own so that a new one reruns few steps."""

__version__ = "0.1.0"
