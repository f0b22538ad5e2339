"""Who is making a request, as an application's `auth` function tells it. The server and the viewer share this."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TypeVar

from surefoot.callbacks import resolved
from surefoot.config import check_flag, check_id, check_labels
from surefoot.errors import UsageError

AnyRequest = TypeVar("AnyRequest")


@dataclass(frozen=True, slots=True)
class Caller:
    """A person or a program that makes requests.

    `name` and `labels` together tell callers apart: each has conversation ids and run ids of its own.

    Args:
        name: Recorded as the requester of its runs, and as the author of its decisions.
        labels: Its runs get these, and it sees only the runs that have all of them. With none, it sees every run.
        can_approve: Whether it may approve, deny and resolve calls, and see their arguments and results.
        roles: Such as `["finance"]`, for the tools whose `Approval` asks for a role.

    Raises:
        UsageError: If one of these is of the wrong type.
    """

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    can_approve: bool = False
    roles: Collection[str] = ()

    def __post_init__(self) -> None:
        check_id(self.name, "A Caller's name")
        object.__setattr__(self, "labels", MappingProxyType(check_labels(self.labels)))
        check_flag(self.can_approve, "can_approve")
        if not isinstance(self.roles, list | tuple | set | frozenset):
            raise UsageError(f"roles must be a list of names, such as ['finance'], not {self.roles!r:.80}.")
        object.__setattr__(self, "roles", tuple(check_id(role, "A Caller's role") for role in self.roles))

    def sees(self, labels: Mapping[str, str]) -> bool:
        """Whether it may see something that has these labels."""
        return self.labels.items() <= labels.items()

    def narrowed(self, labels: Mapping[str, str]) -> dict[str, str]:
        """A filter on these labels and its own. Raises UsageError if they contradict its own."""
        merged = check_labels({**self.labels, **labels})
        if not self.sees(merged):
            raise UsageError("Those labels belong to someone else.")
        return merged


def check_auth(auth: object) -> None:
    """Raise UsageError unless `auth` is a function."""
    if not callable(auth):
        raise UsageError(f"auth must be a function from a request to a Caller or None, not {auth!r:.80}.")


async def identify(
    auth: Callable[[AnyRequest], Caller | Awaitable[Caller | None] | None], request: AnyRequest
) -> Caller | None:
    """Ask an application's `auth` function, sync or async, whose request this is. None means nobody that it knows.

    Raises:
        UsageError: If the function returns anything else.
    """
    if inspect.iscoroutinefunction(auth):
        caller = await auth(request)
    else:
        caller = await resolved(await asyncio.to_thread(auth, request))
    if not isinstance(caller, Caller | None):
        raise UsageError(f"auth must return a Caller or None, not a {type(caller).__name__}.")
    return caller
