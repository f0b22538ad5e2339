"""The model behind the provider. It keeps no state: what it does next follows from the order and the messages."""

import json
import re

from tests.simulation.bank import receipt_for
from tests.simulation.orders import Invoice
from tests.support.provider import Call, Say

PRICE = (0.1, 100)  # Dollars for a million tokens. The output is dear, so that a bill comes close to its worst case.
TRIES = 2  # Like a real model, it asks again for a payment that it is told has failed.
SEARCHES = 3


def reply_to(request, order):
    made = _calls_made(request)
    if "delegate" in request.specs:
        if made:
            return made[-1][1]
        [parameter] = request.specs["delegate"]["properties"]
        return Call("delegate", {parameter: task_of(request)})
    if "read_result" in request.specs and made and _is_left_to_do("read_result", made):
        return Call("read_result", {"query": "Card on file"})
    for turn in order.turns:
        if calls := [_call(step, order, request) for step in turn if _is_left_to_do(step, made)]:
            return _search_first(calls, request) or calls
    if order.is_endless:
        return Say("Let me see. " * (request.cap // 4), [Call("read_account", {"order": f"{order.id}/{len(made)}"})])
    return f"Finished: {task_of(request)}"


def _search_first(calls, request):
    """A search for those of these tools that are not on offer, unless it has kept making that very search.

    One is not enough in a rolling deploy, where an older release does not know what a newer one has found.
    """
    missing = " ".join(sorted({call.name for call in calls} - set(request.specs)))
    functions = [call["function"] for message in _since_task(request) for call in message.get("tool_calls", ())]
    queries = [json.loads(function["arguments"]).get("query") for function in functions]
    if missing and "search_tools" in request.specs and queries.count(missing) < SEARCHES:
        return [Call("search_tools", {"query": missing})]
    return None


def task_of(request):
    return _since_task(request)[0]["content"]


def _since_task(request):
    """The messages from the latest order on. Surefoot may add a user's message of its own after that."""
    messages = request.messages
    tasks = [n for n, message in enumerate(messages) if message["role"] == "user" and "Order o" in message["content"]]
    return messages[tasks[-1] :]


def _calls_made(request):
    """The calls since the task, each as (the invoice or the errand, its result)."""
    messages = _since_task(request)
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    names = [json.loads(call["arguments"]).get("invoice", call["name"]) for call in calls]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    return list(zip(names, results, strict=True))


def _is_left_to_do(step, made):
    if not isinstance(step, Invoice):
        return all(name != step for name, _ in made)
    results = [result for name, result in made if name == step.id]
    is_paid = any(receipt_for(step.id) in result for result in results)
    return not is_paid and len(results) < TRIES


def _call(step, order, request):
    if not isinstance(step, Invoice):
        return Call(step, {"order": order.id})
    name = next((offered for offered in request.specs if offered.startswith(step.tool)), step.tool)
    payee = re.search(r"Payee (\S+)", task_of(request))[1]  # A placeholder, if the guards work.
    return Call(name, {"invoice": step.id, "amount": step.amount, "payee": payee})
