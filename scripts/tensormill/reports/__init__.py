"""The HTML pages that show an export and its scores."""
