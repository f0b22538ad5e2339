"""The journal in a browser: `serve` for one person on this machine, and `create_app` for a team.

local.py and shared.py find out who is asking. Both then call routes.py, which has a module for each page's data. The
pages themselves are drawn by the scripts in static/.
"""

from surefoot.viewer.local import serve
from surefoot.viewer.shared import create_app

__all__ = ["create_app", "serve"]
