"""Talking with a model over many turns: the transcript, typed output, and getting a usable reply within the window.

Agents, strategies, skills' model steps and `open_run` share this. It is a client of the kernel, like them.
"""
