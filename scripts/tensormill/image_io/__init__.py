"""Image files and class folders, for every stage that reads them."""
