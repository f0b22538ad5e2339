"""Small scripted models."""

from surefoot import runs
from surefoot.testing import FunctionModel, replay


def calls(*pairs, text=None):
    """A reply with tool calls: calls(("add", {"a": 1}), "ping")."""
    pairs = [(pair, {}) if isinstance(pair, str) else pair for pair in pairs]
    return {"content": text, "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in pairs]}


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def task_of(messages):
    return next(message["content"] for message in reversed(messages) if message["role"] == "user")


def since_task(messages):
    start = max(n for n, message in enumerate(messages) if message["role"] == "user")
    return messages[start + 1 :]


def script(*replies):
    """Gives the nth reply after n replies to the task, then answers with the tool results. It keeps no state.

    `.seen` has the messages of each request, and `.offered` the names of its tools.
    """

    def answer(messages, info):
        model.seen.append(messages)
        model.offered.append([tool["name"] for tool in info["tools"]])
        turn = sum(message["role"] == "assistant" for message in since_task(messages))
        return replies[turn] if turn < len(replies) else " | ".join(results(since_task(messages)))

    model = FunctionModel(answer)
    model.seen, model.offered = [], []
    return model


def in_turn(*replies):
    """Gives one reply for each request, whatever it is. An exception is raised."""
    queue = list(replies)

    def answer(messages, info):
        model.seen.append(messages)
        if isinstance(reply := queue.pop(0), Exception):
            raise reply
        return reply

    model = FunctionModel(answer)
    model.seen = []
    return model


def stored_bytes(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


async def replayed(agent, run_id, folder, **options):
    await runs.export(run_id, path := folder / f"{run_id}.jsonl")
    return await replay(agent, path, **options)
