"""Runs on a fleet. Temporal queues them and hands them from worker to worker; all that they hold is in the journal."""

from surefoot.errors import missing_extra

try:
    import temporalio  # noqa: F401
except ImportError:
    raise missing_extra("temporal", "surefoot.temporal") from None

from surefoot.temporal.client import submit
from surefoot.temporal.worker import connect, serve
from surefoot.worker import RunHandle

__all__ = ["RunHandle", "connect", "serve", "submit"]
