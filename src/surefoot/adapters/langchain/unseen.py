"""Middleware, a node or a tool may ask a model by itself. Under a budget, that is refused before it is sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook

from surefoot.blocks.foreign import is_under_a_budget, refusal

_is_seen: ContextVar[bool] = ContextVar("surefoot_is_seen", default=False)


@contextmanager
def seen_by_the_adapter() -> Iterator[None]:
    """A request in this block is the adapter's own, and is let through."""
    token = _is_seen.set(True)
    try:
        yield
    finally:
        _is_seen.reset(token)


class _Refuser(BaseCallbackHandler):
    """Stops each model call that it is told of. It stands in for the context variable that LangChain asks for it."""

    raise_error = True
    run_inline = True
    ignore_chain = True

    def get(self) -> "_Refuser | None":
        """This handler, for code in a graph's node that is under a budget and is not the adapter's."""
        if _is_seen.get() or not is_under_a_budget():
            return None
        config = var_child_runnable_config.get() or {}
        return self if "checkpoint_ns" in config.get("configurable", ()) else None

    def on_chat_model_start(self, *arguments: Any, metadata: dict[str, Any] | None = None, **options: Any) -> None:
        told = metadata or {}
        node = told.get("checkpoint_ns", "").rpartition("|")[2].partition(":")[0]
        raise refusal(
            f"The node {node} asks {told.get('ls_model_name', 'a model')} by itself, which would "
            "go round the budget. Give that middleware, node or tool `Surefoot().model(chat_model)` in place of the "
            "model, and give each agent the middleware."
        )


register_configure_hook(cast("ContextVar[Any]", _Refuser()), inheritable=False)
