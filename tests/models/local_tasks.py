"""Measures a local model on small tasks: `python -m tests.models.local_tasks [MODEL [GROUP ...]]`.

The tasks and their right answers are model-labelled. docs/local-models.md has the figures.
"""

import asyncio
import json
import sys
import time

from surefoot.models import Model, client_of
from surefoot.types import ModelSettings, Reply, ToolCall

SMOL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TOOLS = {
    name: {"name": name, "description": description, "parameters": parameters}
    for name, description, parameters in [
        ("get_weather", "Get the current weather in a city.", record(city=TEXT)),
        ("refund", "Refund an order.", record(order_id=TEXT)),
        ("add", "Add two numbers.", record(a=NUMBER, b=NUMBER)),
    ]
}
NODE = record(id=TEXT, description=TEXT, depends_on={"type": "array", "items": TEXT})
PLAN = record(needs_decomposition={"type": "boolean"}, dag={"type": "array", "items": NODE}, reason=TEXT)

# The task, the call that it needs, that call's result, and what the answer must hold.
CALLS = [
    ("What is the weather in Paris?", "get_weather", {"city": "Paris"}, "18 degrees and sunny", "18"),
    ("Is it raining in Oslo today?", "get_weather", {"city": "Oslo"}, '{"temp_c": 4, "sky": "rain"}', "rain"),
    ("How warm is it in Nairobi?", "get_weather", {"city": "Nairobi"}, "27 degrees", "27"),
    ("Give me the forecast for Buenos Aires.", "get_weather", {"city": "Buenos Aires"}, "Fog, 9 C", "fog"),
    ("Please refund order A-1042, it arrived broken.", "refund", {"order_id": "A-1042"}, "Refunded $59.", "59"),
    ("I was charged twice for order 7731. I want my money back.", "refund", {"order_id": "7731"}, "Sent $12.", "12"),
    ("Refund order B77.", "refund", {"order_id": "B77"}, "Error: the refund was denied.", "denied"),
    ("The lamp in order 90210 is faulty. Can I get a refund?", "refund", {"order_id": "90210"}, "Paid $35 back", "35"),
    ("What is 17 plus 25?", "add", {"a": 17, "b": 25}, "42", "42"),
    ("Add 1742 and 2519.", "add", {"a": 1742, "b": 2519}, "4261", "4261"),
    ("I have 38 apples and buy 57 more. How many is that?", "add", {"a": 38, "b": 57}, "95", "95"),
    ("Calculate 604 + 89.", "add", {"a": 604, "b": 89}, "693", "693"),
]
FRESH_CALLS = [  # These played no part in choosing the prompts.
    ("Any snow in Helsinki?", "get_weather", {"city": "Helsinki"}),
    ("We land in Cape Town tonight. Will it be cold?", "get_weather", {"city": "Cape Town"}),
    ("Madrid weather please", "get_weather", {"city": "Madrid"}),
    ("Could you tell me if it's windy in Wellington?", "get_weather", {"city": "Wellington"}),
    ("Cancel 48213 and return my payment.", "refund", {"order_id": "48213"}),
    ("I need a refund for ZX-903.", "refund", {"order_id": "ZX-903"}),
    ("The shoes (order 6604) don't fit. Refund them.", "refund", {"order_id": "6604"}),
    ("Hi, I paid 40 euros for order C-311 and it never came. Refund?", "refund", {"order_id": "C-311"}),
    ("What's the sum of 73 and 918?", "add", {"a": 73, "b": 918}),
    ("250 + 4", "add", {"a": 250, "b": 4}),
    ("Total 12 and 3056 for me.", "add", {"a": 12, "b": 3056}),
    ("How much is 999 plus 11?", "add", {"a": 999, "b": 11}),
]
CHAT = ["Hello!", "Who wrote Hamlet?", "Thanks, that is all.", "What is the capital of France?"]
SENTIMENT = {
    "positive": ["I love this, it works great!", "Best purchase I ever made.", "Quick delivery and friendly staff."],
    "negative": ["Terrible. It broke after a day.", "I want my money back.", "Slow, noisy and overpriced."],
}
TICKETS = {
    "billing": ["I was charged twice this month.", "My invoice shows the wrong amount.", "How do I pay by card?"],
    "technical": ["The app crashes when I open settings.", "I get an error when I log in.", "The screen is frozen."],
    "shipping": ["My parcel has not arrived yet.", "When will my package be delivered?", "The courier lost my box."],
}
TOPICS = {
    "sport": ["United won 3-1 after extra time.", "She broke the marathon record.", "The final went to five sets."],
    "cooking": ["Simmer the onions in butter.", "Knead the dough and let it rise.", "Add salt and bake for an hour."],
    "travel": ["Our flight to Rome leaves at six.", "The hotel is near the beach.", "Do I need a visa for Peru?"],
    "finance": ["Interest rates rose again.", "The shares fell by a tenth.", "Open a savings account."],
}
INTENTS = {  # These played no part in choosing the method.
    "refund": ["Give me my money back.", "I would like to be repaid for this.", "Please refund my last order."],
    "password": ["I forgot how to sign in.", "Reset my password.", "My account is locked."],
    "cancel": ["Stop my subscription.", "I no longer want this order.", "Please cancel my booking."],
    "praise": ["Your team was wonderful.", "Great service, thank you!", "I am very happy with it."],
}
PLANS = ["What is 2 + 2?", "Get the weather in Paris and in Oslo, then compare them.", "Plan a product launch."]


def asking(task, instructions="You are a helpful assistant."):
    return [{"role": "system", "content": instructions}, {"role": "user", "content": task}]


def called(name, arguments, result):
    reply = Reply(tool_calls=[ToolCall("call1", name, arguments)])
    return [reply.message, {"role": "tool", "tool_call_id": "call1", "content": result}]


async def typed(model, messages, schema):
    request = client_of(model).prepare(messages, (), ModelSettings(), {"name": "output", "schema": schema}, False)
    reply = await client_of(model).send(request, 4096, None)
    return json.loads(reply.text) if reply.finish == "stop" else None


async def calls(model, cases, alone):
    for task, name, arguments, *_ in cases:
        reply = await model.ask(asking(task), [TOOLS[name]] if alone else list(TOOLS.values()))
        made = [(call.name, call.arguments) for call in reply.tool_calls]
        yield made == [(name, arguments)], made or reply.text


async def answers(model):
    for task, name, arguments, result, fact in CALLS:
        reply = await model.ask(asking(task) + called(name, arguments, result), [TOOLS[name]])
        yield fact in reply.text.lower(), reply.text


async def no_call(model):
    for task in CHAT:
        reply = await model.ask(asking(task), list(TOOLS.values()))
        yield reply.text and not reply.tool_calls, reply.tool_calls or reply.text


async def labels(model, instructions, key, cases):
    for label, texts in cases.items():
        for text in texts:
            value = await typed(model, asking(text, instructions), record(**{key: {**TEXT, "enum": list(cases)}}))
            yield value == {key: label}, value


async def plans(model):
    for task in PLANS:
        plan = await typed(model, asking(task, "Decide whether the task needs several steps, and list them."), PLAN)
        yield plan is not None, plan


GROUPS = {
    "one-tool": lambda model: calls(model, CALLS, alone=True),
    "three-tools": lambda model: calls(model, CALLS, alone=False),
    "fresh-one-tool": lambda model: calls(model, FRESH_CALLS, alone=True),
    "fresh-three-tools": lambda model: calls(model, FRESH_CALLS, alone=False),
    "answer": answers,
    "no-call": no_call,
    "sentiment": lambda model: labels(model, "Classify the sentiment of the review.", "sentiment", SENTIMENT),
    "tickets": lambda model: labels(model, "Classify the support ticket.", "category", TICKETS),
    "topics": lambda model: labels(model, "Say what the text is about.", "topic", TOPICS),
    "intents": lambda model: labels(model, "Classify the customer's message.", "result", INTENTS),
    "plan-ends": plans,
}


async def main(id=SMOL, *groups):
    for group in groups or GROUPS:
        start, right, outcomes = time.monotonic(), 0, [outcome async for outcome in GROUPS[group](Model(id))]
        for passed, got in outcomes:
            right += bool(passed)
            print("   ", "ok   " if passed else "WRONG", repr(got))
        print(f"{group}: {right} of {len(outcomes)} in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
