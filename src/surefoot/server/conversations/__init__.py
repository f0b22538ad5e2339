"""Conversations as a customer sees them. turns.py is the one reading, which the chat page and the protocols share."""
