"""A local viewer over the journal: `surefoot ui`."""

from surefoot.viewer.server import serve

__all__ = ["serve"]
