"""Noticing what runs do while they do it."""
