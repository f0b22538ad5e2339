"""A run's log: the entries that it stores, and how they fold into effects."""
