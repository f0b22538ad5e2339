"""A scripted model that does a workload with whatever a library offers it."""

import re
from collections import deque

from benchmarks.bill.workloads import LINE, Want, Workload, report
from tests.support.provider import Call
from tests.support.provider_rules import Request

PAGE = 32_000  # Characters that it reads back in one call, from any library.


class ScriptedModel:
    """It searches for each tool that it is not offered, and reads back each result that it needs and is not shown."""

    def __init__(self, workload: Workload) -> None:
        self.steps: deque[list[Want] | None] = deque(step for task in workload.tasks for step in [*task, None])
        self._reading: Want | None = None

    def __call__(self, request: Request) -> str | list[Call]:
        if not request.tools:
            return "The reports so far show nothing out of the ordinary. " * 20  # A summary of about 250 tokens.
        if self._reading:
            assert _shows_all_of(request, self._reading), "The library did not give the whole result back."
            self._reading = None
        while (step := self.steps[0]) and step[0].again:
            self.steps.popleft()
            if not _shows_all_of(request, step[0]):
                return self._read_back(request, step[0])
        if step and (missing := [want.tool for want in step if want.tool not in request.tools]):
            return [Call("search_tools", {"query": name.replace("_", " ")}) for name in missing]
        self.steps.popleft()
        return [Call(want.tool, want.arguments) for want in step] if step else "That is done."

    def _read_back(self, request: Request, want: Want) -> list[Call]:
        size = want.arguments["size"]
        note = _first_result_of(request, want)
        if handle := re.search(r"read_result: (\w+)", note):
            self._reading = want
            return [Call("read_result", {"handle": handle[1], "offset": at}) for at in range(0, size, PAGE)]
        if path := re.search(r"/large_tool_results/[\w-]+", note):
            self._reading = want
            lines = PAGE // LINE
            pages = [{"file_path": path[0], "offset": at, "limit": lines} for at in range(0, size // LINE, lines)]
            return [Call("read_file", page) for page in pages]
        # A summary has taken its place. So the model fetches it anew, and then reads it if it is set aside.
        self.steps.appendleft([want])
        return [Call(want.tool, want.arguments)]


def _shows_all_of(request: Request, want: Want) -> bool:
    shown = set(re.findall(rf"report {want.arguments['number']} line \d+", "\n".join(request.results)))
    return len(shown) == report(**want.arguments).count("\n")


def _first_result_of(request: Request, want: Want) -> str:
    """What the request shows for the call that fetched a report, or nothing if it has been summarised."""
    functions = {call["id"]: call["function"] for m in request.messages for call in m.get("tool_calls", ())}
    asked = rf'"number": ?{want.arguments["number"]}\b'
    results = (message for message in request.messages if message["role"] == "tool")
    return next((m["content"] for m in results if re.search(asked, functions[m["tool_call_id"]]["arguments"])), "")
