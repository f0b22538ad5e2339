"""A worker's agents over HTTP: plain routes, AG-UI, the AI SDK's stream, OpenAI's chat completions and a chat page."""

from surefoot.errors import missing_extra

try:
    import ag_ui  # noqa: F401
    import fastapi  # noqa: F401
    import sse_starlette  # noqa: F401
    import uvicorn  # noqa: F401
except ImportError:
    raise missing_extra("server", "surefoot.server") from None

from surefoot.callers import Caller
from surefoot.server.app import create_app

__all__ = ["Caller", "create_app"]
