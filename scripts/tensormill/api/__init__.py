"""What `import tensormill` offers to programs. See docs/python.md."""
