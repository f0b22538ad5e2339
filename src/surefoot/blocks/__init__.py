"""`open_run`: the kernel's guarantees for a loop of your own, or for an agent on another framework."""

from surefoot.blocks.handle import OpenRun
from surefoot.blocks.opening import RunBlock, current_run, open_run

__all__ = ["OpenRun", "RunBlock", "current_run", "open_run"]
