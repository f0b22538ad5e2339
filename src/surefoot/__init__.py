"""LLM agents that can be left alone with money and real systems."""
