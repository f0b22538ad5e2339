"""Budgets and limits that hold over all the runs and processes that share a journal."""

from surefoot.limits.budget import Budget
from surefoot.limits.limit import Limit

__all__ = ["Budget", "Limit"]
