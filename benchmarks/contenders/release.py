# requires: git+{repository}@057ab00
"""Surefoot's last release, built from this repository's history."""

from .surefoot import build, connect, converse, run, stream

__all__ = ["build", "connect", "converse", "run", "stream"]
