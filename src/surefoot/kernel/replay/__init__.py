"""Going through a run's past: which recorded effect a piece of code is, and what the code has yet to come to."""
