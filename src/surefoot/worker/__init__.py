"""Runs that go on by themselves: after a crash, a decision, an answer, a time-out or a provider's outage."""

from surefoot.worker.worker import RunHandle, Worker

__all__ = ["RunHandle", "Worker"]
