"""Connections to SQLite and PostgreSQL, and the threads that wait for them. Nothing here knows of runs."""
