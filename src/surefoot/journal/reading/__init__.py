"""Stored runs and their costs, as people and reports read them. Nothing here writes."""
