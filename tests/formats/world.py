"""What the agents of the samples act on, and their scripted models."""

import json
import math
import os
import signal
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from surefoot import tool
from surefoot.testing import FunctionModel


@dataclass
class World:
    """All that the agents do outside the journal. `events` lists each model request and each entry into a tool."""

    folder: Path
    faults: list = field(default_factory=list)  # Each strikes once.
    events: list = field(default_factory=list)
    servers: ExitStack = field(default_factory=ExitStack)

    def strikes(self, fault):
        found = fault in self.faults
        if found:
            self.faults.remove(fault)
        return found

    def die_if_told(self):
        if self.strikes("kill"):
            os.kill(os.getpid(), signal.SIGKILL)

    def model(self, name, reply):
        return FunctionModel(lambda messages, info: self.events.append(f"ask {name}") or reply(messages))

    def script(self, name, *replies):
        """Gives the nth reply after n replies to the task, and then answers with the tools' results."""
        return self.model(name, lambda messages: follow(replies, messages))

    def tool(self, name, **options):
        async def act(to: str = "") -> str:
            self.events.append(f"{name} {to}".strip())
            return f"{name} done for {to or 'kim@example.org'}"

        return tool(act, name=name, description=f"Does {name}.", **options)

    def desk_tools(self):
        return [self.tool("look", idempotent=math.inf), self.tool("ship"), self.tool("pay", requires_approval=True)]

    def mcp_calls(self):
        log = self.folder / "mcp.log"
        lines = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
        return [f"mcp {line['tool']}" for line in lines if "tool" in line]


def call(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}


def since_task(messages):
    return messages[max(n for n, message in enumerate(messages) if message["role"] == "user") + 1 :]


def follow(replies, messages):
    latest = since_task(messages)
    turn = sum(message["role"] == "assistant" for message in latest)
    if turn < len(replies):
        return replies[turn]
    return " | ".join(message["content"] for message in latest if message["role"] == "tool")
