"""Runs that go on by themselves: after a crash, a decision, an answer, a time-out or a provider's outage."""

from surefoot.worker.handle import RunHandle
from surefoot.worker.notifying import Notice
from surefoot.worker.worker import Worker

__all__ = ["Notice", "RunHandle", "Worker"]
