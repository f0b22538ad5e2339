"""What runs spend, and the counters behind Budgets and Limits."""
