"""What the owner of a run writes, and how it is committed."""
