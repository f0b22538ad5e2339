"""`read_result` and `search_tools` as the model is offered them. `answering` has what they do."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from surefoot.conversation.context.matching import words_of
from surefoot.conversation.scope import ChatScope
from surefoot.conversation.setup import AgentSetup
from surefoot.models import occasional_tool
from surefoot.types import PLANNING_TOOLS, Json, Sealed

READ_RESULT = "read_result"
SEARCH_TOOLS = "search_tools"
MOST_TOPICS = 100


class BuiltinSpec(Sealed):
    """The spec of one of these two tools. It lets `TestModel` tell them from the agent's own."""

    __slots__ = ("hides",)
    hides: Sequence[Json]  # The specs of the tools that the model has to search for.


def free_name(name: str, setup: AgentSetup) -> str:
    """The name for a built-in tool. A tool of the agent's own keeps its name, and ours gives way."""
    while setup.tool_named(name):
        name = f"surefoot_{name}"
    return name


def on_offer(scope: ChatScope, tools: Sequence[Json], *, may_search: bool, may_read: bool) -> Sequence[Json]:
    """The specs to send for a request in which all these `tools` are permitted and enabled.

    Those that every run starts with come first, and those that were added in this one last, in the order in which they
    came. That keeps the most of a provider's cache.
    """
    view = scope.transcript.view
    if view.searcher and may_search and tools:
        tools = _with_search(scope, tools)
    if view.reader and may_read and not scope.setup.tool_named(view.reader):
        tools = [*tools, _reader_spec(view.reader)]
    return tools


def _with_search(scope: ChatScope, tools: Sequence[Json]) -> list[Json]:
    setup = scope.setup
    view = scope.transcript.view
    always = {name for name, tool in setup.tools.items() if tool.always_offered}
    always |= {*setup.handoffs, setup.settings.tool_choice or ""}
    searchable = {spec["name"]: spec for spec in tools if spec["name"] not in PLANNING_TOOLS}
    view.searchable = list(searchable.values())
    hidden = [spec for name, spec in searchable.items() if name not in always]

    # A tool that `enabled` switches is no topic: its name may be a secret, and this text has to be the same each time.
    search = BuiltinSpec(_search_spec(view.searcher, tuple(_names_of_steady(hidden, setup))))
    if isinstance(view.search_spec, BuiltinSpec) and view.search_spec == search:
        search = view.search_spec  # That one has been encoded already.
    view.search_spec = search
    search.hides = hidden
    offered = [spec for name, spec in searchable.items() if name in always]
    offered += [search, *(spec for spec in tools if spec["name"] in PLANNING_TOOLS)]
    found: dict[str, str] = {}
    for name, search_id in view.found.items():
        tool = setup.tool_named(name)  # A deploy may have renamed it.
        found.setdefault(tool.name if tool else name, search_id)
    for name, search_id in found.items():
        if name in searchable and name not in always:
            if view.marked_specs.get(name) != searchable[name]:  # An MCP server may have changed it.
                view.marked_specs[name] = occasional_tool(searchable[name], found_by=search_id)
            offered.append(view.marked_specs[name])
    return offered


def _names_of_steady(specs: list[Json], setup: AgentSetup) -> list[str]:
    return [spec["name"] for spec in specs if not setup.tools[spec["name"]].enabled]


@lru_cache(maxsize=64)
def _search_spec(name: str, tool_names: tuple[str, ...]) -> Json:
    """The words of the tools' names tell the model what there is to search for."""
    counts = Counter(word for tool in tool_names for word in words_of(tool) if not word.isdecimal())
    topics = ", ".join(sorted(word for word, _ in counts.most_common(MOST_TOPICS)))
    description = (
        "Find tools. You have many more than are listed, and can call those that this finds. "
        "Search before you say that something cannot be done."
    )
    query = {"type": "string", "description": "A few words for what the tool should do, or tools' exact names."}
    return {
        "name": name,
        "description": f"{description} Their topics: {topics}." if topics else description,
        "parameters": {"type": "object", "properties": {"query": query}, "required": ["query"]},
    }


@lru_cache(maxsize=8)
def _reader_spec(name: str) -> Json:
    properties = {
        "handle": {"type": "string", "description": "From the result's note. Leave it out to search all results."},
        "query": {"type": "string", "description": "Words to search for. Leave it out to read."},
        "offset": {"type": "integer", "description": "The character to start at. The first is 0."},
        "length": {"type": "integer", "description": "How many characters to read."},
    }
    spec = BuiltinSpec(
        name=name,
        description="Search or read a tool result that was set aside or summarised. It does not run the tool again.",
        parameters={"type": "object", "properties": properties},
    )
    spec.hides = ()
    spec.found_by = ""  # Only some requests offer it, so it goes behind the tools that all do.
    return spec
