"""Format 2 told the model that a call had failed when only its reply was lost, and gave a repeat the same key.

A run that stopped between the two keeps that promise. Release 0997e65 made the sample, with
`python -m tests.formats.test_lost_reply`.
"""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from surefoot import Agent, RunContext, configure, runs, tool
from surefoot.errors import RunPaused
from tests.formats.make_samples import dump, restore
from tests.support.scripts import calls, script

SAMPLE = Path(__file__).parent / "format-2/lost-reply.sql"


def payer(keys, *, loses_reply):
    def pay(ctx: RunContext, order: int):
        keys.append(ctx.idempotency_key)
        if loses_reply:
            raise TimeoutError(f"No answer for {ctx.idempotency_key[:8]}.")
        return "Paid."

    check = tool(lambda: "Go on.", name="check", requires_approval=True)
    model = script(calls(("pay", {"order": 1})), calls("check"), *(calls(("pay", {"order": n})) for n in (1, 2, 1)))
    return Agent("payer", llm=model, tools=[tool(pay, idempotent=True), check])


async def test_the_repeat_of_a_lost_call_has_its_key_and_later_calls_do_not(either):
    restore(SAMPLE.read_text(encoding="utf-8"), either)
    await runs.approve("r", (await runs.get("r")).pending[0].id)
    keys = []
    result = await payer(keys, loses_reply=False).resume("r")
    assert f"No answer for {keys[0][:8]}." in result.content and len(set(keys)) == 3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        configure(db=f"{scratch}/journal.db")
        with suppress(RunPaused):
            asyncio.run(payer([], loses_reply=True).run("Pay.", run_id="r"))
        SAMPLE.write_text(dump(f"{scratch}/journal.db"), encoding="utf-8")
