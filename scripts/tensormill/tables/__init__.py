"""Reading users' tables, and matching the names in them to samples."""
