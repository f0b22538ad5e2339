"""Talking with a model: getting a usable reply, within its window, from whichever agent is in charge."""
