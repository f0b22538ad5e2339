"""Which of two prompts is better? On a small model that runs on your own machine and needs no key.

    python examples/compare_prompts.py
    surefoot ui    # Shows the two side by side, under Evaluations.

A note on a support ticket is useless without the order's number, so that is what each case expects.
The first run downloads 700 MB. A second one finds both evaluations stored, and asks nothing.
"""

import asyncio
from pathlib import Path

from surefoot import Agent, ModelSettings, evals

friendly = Agent(
    "notes",
    "You are a friendly assistant who apologises to customers.",
    llm="local/ibm-granite/granite-4.0-350m",
    settings=ModelSettings(max_tokens=12, temperature=0),
    planning="never",
)
brief = friendly.clone(instructions="Extract the order number from the message. Reply with the number only.")


async def main():
    cases = evals.load(Path(__file__).with_name("tickets.csv"))
    before = await evals.evaluate(friendly, cases, [evals.contains], name="friendly")
    after = await evals.evaluate(brief, cases, [evals.contains], name="brief")
    for report in (before, after):
        low, high = report.interval
        print(f"{report.name:9} passes {report.pass_rate:4.0%} (95% interval: {low:.0%} to {high:.0%})")

    change = after.compare(before)
    for case in change.better:
        print(f"Better: {case.task}")
    for case in change.worse:
        print(f"Worse:  {case.task}")
    print(change)


if __name__ == "__main__":
    asyncio.run(main())
