"""What training makes of each line of a label file or database."""
