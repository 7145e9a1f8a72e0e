"""The process that builds and trains a model, which may run in the user's own env.

So this package imports nothing else of tensormill, needs only Paddle and NumPy, and keeps to
Python 3.7.
"""
