"""What `open_run` and each adapter cost as a run grows: more rounds, larger results, more runs at once, and a resume.

    python benchmarks/blocks.py [open_run pydantic_ai langchain openai_agents]

It needs the extra `dev`. The models are scripted in the process, so that no HTTP client's work hides Surefoot's. A
framework's figure is what its adapter adds: the CPU time with it, less the time without.
"""

import argparse
import asyncio
import gc
import json
import os
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from surefoot import Price, configure, open_run
from surefoot.blocks import current_run
from surefoot.testing import FunctionModel

Agent = Callable[[str], Awaitable[object]]  # Takes a task such as "5 16": the rounds, and the bytes of each result.


async def look_up(key: str, size: int) -> str:
    """Look up a record."""
    return f"{key}: " + ("The order was shipped on Monday. " * (size // 33 + 1))[:size]


def next_call(task: str, results: int) -> dict[str, Any] | None:
    """The arguments that the model gives next, or None if it has its answer."""
    rounds, size = map(int, task.split())
    return {"key": f"record {results}", "size": size} if results < rounds else None


def own_loop(has_adapter: bool) -> Agent:
    def brain(messages: list[Any], info: object) -> Any:
        arguments = next_call(messages[0]["content"], len(messages) // 2)
        return {"tool_calls": [{"name": "look_up", "arguments": arguments}]} if arguments else "Done."

    model = FunctionModel(brain)

    async def loop(task: str) -> None:
        run = current_run()
        messages: list[Any] = [{"role": "user", "content": task}]
        while run and (reply := await run.ask(model, messages, tools=[look_up])).tool_calls:
            (call,) = reply.tool_calls
            result = await run.call(look_up, call.arguments, call_id=call.id)
            messages += [reply.message, {"role": "tool", "tool_call_id": call.id, "content": result}]

    return loop


def on_pydantic_ai(has_adapter: bool) -> Agent:
    import pydantic_ai
    from pydantic_ai.models.function import FunctionModel

    from surefoot.adapters.pydantic_ai import Surefoot

    async def brain(messages: list[Any], info: object) -> pydantic_ai.ModelResponse:
        arguments = next_call(messages[0].parts[0].content, len(messages) // 2)
        call = pydantic_ai.ToolCallPart("look_up", arguments, f"call_{len(messages)}")
        usage = pydantic_ai.RequestUsage(input_tokens=10, output_tokens=10)
        return pydantic_ai.ModelResponse([call if arguments else pydantic_ai.TextPart("Done.")], usage=usage)

    agent = pydantic_ai.Agent(FunctionModel(brain), tools=[look_up], capabilities=[Surefoot()] * has_adapter)
    return lambda task: agent.run(task, usage_limits=pydantic_ai.UsageLimits(request_limit=None))


def on_langchain(has_adapter: bool) -> Agent:
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from surefoot.adapters.langchain import Surefoot

    class Scripted(FakeMessagesListChatModel):
        def bind_tools(self, *arguments: Any, **options: Any) -> Any:
            return self.bind()

        async def _agenerate(self, messages: list[Any], *arguments: Any, **options: Any) -> ChatResult:
            given = next_call(messages[0].content, len(messages) // 2)
            calls = [{"name": "look_up", "args": given, "id": f"call_{len(messages)}"}] if given else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done." * (not calls), tool_calls=calls))])

    graph = create_agent(Scripted(responses=[]), [look_up], middleware=[Surefoot()] * has_adapter)
    return lambda task: graph.ainvoke({"messages": [task]})


def on_openai_agents(has_adapter: bool) -> Agent:
    import agents
    from openai.types import responses

    from surefoot.adapters.openai_agents import protect

    class Scripted(agents.Model):
        async def get_response(self, system_instructions: Any, input: Any, *rest: Any, **named: Any) -> Any:
            output: Any
            if arguments := next_call(input[0]["content"], len(input) // 2):
                call = {"name": "look_up", "arguments": json.dumps(arguments), "call_id": f"call_{len(input)}"}
                output = responses.ResponseFunctionToolCall.construct(type="function_call", **call)
            else:
                text = responses.ResponseOutputText(type="output_text", text="Done.", annotations=[])
                fields: Any = {"id": "m", "role": "assistant", "status": "completed", "type": "message"}
                output = responses.ResponseOutputMessage(content=[text], **fields)
            return agents.ModelResponse([output], agents.Usage(1, input_tokens=10, output_tokens=10), None)

        def stream_response(self, *arguments: Any, **options: Any) -> Any:
            raise NotImplementedError

    agents.set_tracing_disabled(True)
    agent = agents.Agent("desk", model=Scripted(), tools=[agents.function_tool(look_up)])
    if has_adapter:
        protect(agent, prices={"Scripted": Price(0, 0)})
    return lambda task: agents.Runner.run(agent, task, max_turns=1000)


BUILDERS = {
    "open_run": own_loop,
    "pydantic_ai": on_pydantic_ai,
    "langchain": on_langchain,
    "openai_agents": on_openai_agents,
}


@dataclass
class Workload:
    rounds: int
    size: int = 16
    at_once: int = 1
    is_resume: bool = False  # Only the second pass is timed. Its effects are all served, though its task is reworded.
    repeats: int = 3


WORKLOADS = {
    "5 rounds": Workload(5, repeats=9),
    "50 rounds": Workload(50),
    "200 rounds": Workload(200, repeats=1),
    "5 of 100 kB": Workload(5, 100_000),
    "50 of 100 kB": Workload(50, 100_000, repeats=1),
    "100 runs of 5 at once": Workload(5, at_once=100, repeats=1),
    "Resume of 50": Workload(50, is_resume=True),
    "Resume of 200": Workload(200, is_resume=True, repeats=1),
}


async def cpu_per_round(agent: Agent, workload: Workload, has_block: bool) -> float:
    """The least milliseconds of CPU for one round, over the workload's repeats."""

    async def one_pass(run_id: str, spaces: int) -> None:
        block: AbstractAsyncContextManager[Any] = open_run("bench", run_id=run_id) if has_block else nullcontext()
        with suppress(InterruptedError):
            async with block:
                await agent(f"{workload.rounds}{' ' * spaces}{workload.size}")
                if workload.is_resume:
                    raise InterruptedError  # It leaves the run unfinished.

    times = []
    for _ in range(workload.repeats):
        run_ids = [os.urandom(8).hex() for _ in range(workload.at_once)]
        for spaces in (1, 2) if workload.is_resume else (1,):
            gc.collect()
            began = time.process_time()
            await asyncio.gather(*(one_pass(run_id, spaces) for run_id in run_ids))
        times.append(time.process_time() - began)
    return min(times) * 1e3 / workload.rounds / workload.at_once


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(BUILDERS), help=", ".join(BUILDERS))
    names = parser.parse_args().names
    print("Milliseconds of CPU for one round. In brackets, the framework alone.\n")
    print(f"| | {' | '.join(WORKLOADS)} |\n|---|{'---|' * len(WORKLOADS)}")
    for name in names:
        plain = BUILDERS[name](False)
        adapted = BUILDERS[name](True)
        gc.freeze()
        cells = []
        for workload in WORKLOADS.values():
            alone = await cpu_per_round(plain, workload, has_block=False) if name != "open_run" else 0
            added = await cpu_per_round(adapted, workload, has_block=True) - alone
            cells.append(f"{added:.2f} ({alone:.1f})" if alone else f"{added:.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        configure(db=os.path.join(folder, "journal.db"))
        asyncio.run(main())
