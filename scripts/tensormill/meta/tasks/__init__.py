"""Task databases: a task is a set of classes, a network and its accuracy."""
