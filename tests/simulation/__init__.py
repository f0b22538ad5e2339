"""A shop that is built from a seed, driven through faults, and judged from outside. See docs/simulation.md."""
