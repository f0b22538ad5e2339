"""Scores a model on small agent tasks: `python -m tests.models.local_tasks [MODEL [GROUP ...]]`.

Each task is one run of an agent with every default on and all six tools. The tasks and their right answers are
model-labelled, and no prompt or example was tuned on them. docs/local-models.md has the figures.
"""

import asyncio
import json
import sys
from functools import partial
from typing import Literal

from pydantic import BaseModel

import surefoot
from surefoot import Agent, ModelSettings, decorators
from surefoot.errors import SurefootError

GRANITE = "local/ibm-granite/granite-4.0-350m"
SMOL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
MEMBERS = {"ana@example.com": "M-118", "tom.reed@example.net": "M-530", "li@example.org": "M-74"}


def find_member(email: str) -> dict:
    """Find a library member's id by their email address."""
    return {"member_id": MEMBERS.get(email)}


def list_loans(member_id: str) -> str:
    """List the books that a member has on loan."""
    return {"M-118": "Middlemarch", "M-530": "Solaris", "M-74": "Beloved"}.get(member_id, "No such member.")


def count_copies(title: str) -> str:
    """Count the copies of a book that are on the shelf."""
    return f"{len(title) + 10} copies"


def opening_hours(branch: str) -> str:
    """Get the opening hours of a branch."""
    return f"{branch} is open from 10 to {len(branch) + 10}."


def waive_fine(member_id: str, amount: float) -> str:
    """Waive an amount of a member's fine."""
    return f"Waived ${amount:g}."


def send_reminder(email: str, title: str) -> str:
    """Email a reminder to return a book."""
    return "The reminder was sent."


TOOLS = [find_member, list_loans, count_copies, opening_hours, waive_fine, send_reminder]

# Each task has the calls that it needs, as a tool and its values, and what the answer must hold.
CALLS = {
    "one call": [
        ("How many copies of Dracula do we have?", [(count_copies, "Dracula")], ["17"]),
        ("Is Ulysses on the shelf?", [(count_copies, "Ulysses")], []),
        ("When is the Riverside branch open?", [(opening_hours, "Riverside")], ["10"]),
        ("What has M-530 borrowed?", [(list_loans, "M-530")], ["Solaris"]),
        ("Waive 4.50 of the fine of member M-74.", [(waive_fine, "M-74", 4.5)], []),
        ("M-118 was ill, so let her off 12 dollars.", [(waive_fine, "M-118", 12)], []),
    ],
    "a masked email in an argument": [
        ("What is the member id of ana@example.com?", [(find_member, "ana@example.com")], ["M-118"]),
        ("Is tom.reed@example.net a member?", [(find_member, "tom.reed@example.net")], []),
        ("Remind li@example.org to return Beloved.", [(send_reminder, "li@example.org", "Beloved")], []),
        ("Emma is overdue. Email ana@example.com about it.", [(send_reminder, "ana@example.com", "Emma")], []),
        ("Look up li@example.org.", [(find_member, "li@example.org")], ["M-74"]),
    ],
    "two calls in a row": [
        (
            "Find the member ana@example.com, then list her loans.",
            [(find_member, "ana@example.com"), (list_loans, "M-118")],
            ["Middlemarch"],
        ),
        (
            "Which books does tom.reed@example.net have on loan?",
            [(find_member, "tom.reed@example.net"), (list_loans, "M-530")],
            ["Solaris"],
        ),
        (
            "Look up the id of li@example.org and waive 3 dollars of that member's fine.",
            [(find_member, "li@example.org"), (waive_fine, "M-74", 3)],
            [],
        ),
        (
            "See which book M-530 has on loan, and then count our copies of that book.",
            [(list_loans, "M-530"), (count_copies, "Solaris")],
            ["17"],
        ),
        (
            "Waive 8 dollars for the member whose email is ana@example.com.",
            [(find_member, "ana@example.com"), (waive_fine, "M-118", 8)],
            [],
        ),
    ],
    "two calls at once": [
        ("Count the copies of Emma and of Ivanhoe.", [(count_copies, "Emma"), (count_copies, "Ivanhoe")], ["14", "17"]),
        ("When are Central and Hill open?", [(opening_hours, "Central"), (opening_hours, "Hill")], []),
        (
            "List the loans of M-118 and M-74.",
            [(list_loans, "M-118"), (list_loans, "M-74")],
            ["Middlemarch", "Beloved"],
        ),
        (
            "How many copies of Rebecca are there, and when is the Harbour branch open?",
            [(count_copies, "Rebecca"), (opening_hours, "Harbour")],
            ["17"],
        ),
        ("Waive 2 for M-74 and 6 for M-530.", [(waive_fine, "M-74", 2), (waive_fine, "M-530", 6)], []),
    ],
    "no call": [
        ("Good morning!", [], []),
        ("Thanks, that was all.", [], []),
        ("Who wrote Pride and Prejudice?", [], ["Austen"]),
        ("What is the capital of Spain?", [], ["Madrid"]),
    ],
}


class Request(BaseModel):
    kind: Literal["renew", "reserve", "lost"]
    title: str


class ClearRequest(BaseModel):
    kind: Literal["renew", "reserve", "lost"]
    book: str


VAGUE = [
    ("Could I keep Persuasion for two more weeks?", "renew", "Persuasion"),
    ("Please put Dune aside for me.", "reserve", "Dune"),
    ("I left Kidnapped on a train and cannot find it.", "lost", "Kidnapped"),
    ("Renew Frankenstein, please.", "renew", "Frankenstein"),
    ("I would like to reserve Matilda.", "reserve", "Matilda"),
]
CLEAR = [
    ("May I have Walden for another month?", "renew", "Walden"),
    ("Hold Lolita for me when it comes back.", "reserve", "Lolita"),
    ("My dog ate your copy of Candide.", "lost", "Candide"),
    ("Please renew Ivanhoe.", "renew", "Ivanhoe"),
    ("I have lost Hamlet.", "lost", "Hamlet"),
]
SETTINGS = ModelSettings(max_tokens=200)


async def judge_calls(model, task, calls, facts):
    agent = Agent("desk", "You help the staff of a library.", llm=model, tools=TOOLS, memory=False, max_turns=5)
    result = await agent.run(task, settings=SETTINGS)
    asked = [call["function"] for message in result.messages for call in message.get("tool_calls", ())]
    made = [(call["name"], set(json.loads(call["arguments"]).values())) for call in asked]
    wanted = [(function.__name__, set(values)) for function, *values in calls]
    has_right_calls = len(made) == len(wanted) and all(call in made for call in wanted)
    return has_right_calls and all(fact in result.content for fact in facts), (made, result.content)


async def judge_typed(output_type, model, task, *values):
    agent = decorators.Agent(model, instructions="Say what the library member wants.", output_type=output_type)
    output = (await agent.run(task, settings=SETTINGS)).output
    return tuple(output.model_dump().values()) == values, output


GROUPS = {name: (judge_calls, tasks) for name, tasks in CALLS.items()}
GROUPS["typed, with a field called book"] = (partial(judge_typed, ClearRequest), CLEAR)
GROUPS["typed, with a field called title"] = (partial(judge_typed, Request), VAGUE)


async def main(model=GRANITE, *groups):
    surefoot.configure(db=":memory:")
    for group in groups or GROUPS:
        judge, tasks = GROUPS[group]
        right = 0
        for task in tasks:
            try:
                passed, got = await judge(model, *task)
            except SurefootError as error:
                passed, got = False, error
            right += passed
            print("   ", "ok   " if passed else "WRONG", repr(got))
        print(f"{group}: {right} of {len(tasks)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
