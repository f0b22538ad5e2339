"""A refund agent in a process of its own: desk.py MODEL_JSON FOLDER run|approve|take-over.

STOP names a point where it prints "stopped" and hangs, or with FREEZE stops itself as SIGSTOP would.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from surefoot import Agent, Model, Price, runs, tool
from surefoot.errors import SurefootError


def stop_at(point):
    if os.environ.get("STOP") == point:
        print("stopped", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP) if "FREEZE" in os.environ else time.sleep(120)


async def main(arguments, folder, action):
    @tool(requires_approval="APPROVAL" in os.environ)
    async def refund(order: int) -> str:
        with Path(folder, "ledger").open("a") as ledger:
            print(order, file=ledger)
        stop_at("in-tool")
        return f"refunded {order}"

    agent = Agent("desk", llm=Model(**arguments | {"price": Price(*arguments["price"])}), tools=[refund])
    agent.on("tool_call")(lambda event: stop_at("before-tool"))
    if action == "approve":
        (item,) = (await runs.get("r")).pending
        print("ready", flush=True)
        input()
        await runs.approve("r", item.id)
    try:
        result = await (agent.resume("r", take_over=True) if action == "take-over" else agent.run("Go", run_id="r"))
        print(result.content)
    except SurefootError as error:
        print(type(error).__name__)


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1]), *sys.argv[2:]))
