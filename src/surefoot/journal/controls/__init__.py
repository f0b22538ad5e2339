"""Approval policies, holds and the audit record. They are enforced in commits, so no interface can go round them."""
