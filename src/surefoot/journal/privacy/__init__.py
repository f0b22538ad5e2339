"""The real values behind placeholders, and their encryption."""
