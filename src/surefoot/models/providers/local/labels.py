"""Picks the labels in a tiny model's typed output.

Under a grammar such a model follows its likeliest first letter or two, and gives one label whatever the text says. It
does far better when the labels are compared as whole words that could follow "field:".
"""

from surefoot.models.providers.local.server import Server
from surefoot.models.tool_schemas import referred_to
from surefoot.types import Json

_MOST_LABELS = 50
_CANDIDATES = 5000  # How many of the likeliest next tokens are searched for the labels.


def narrow(server: Server, turns: list[Json], schema: Json) -> Json:
    """The schema with each of its own enum fields cut down to the likeliest label. This blocks."""
    properties = dict(schema.get("properties", {}))
    for key, node in properties.items():
        labels = referred_to(node, schema).get("enum", ())
        if 1 < len(labels) <= _MOST_LABELS and all(isinstance(label, str) for label in labels):
            properties[key] = {"enum": _likeliest(server, turns, key, labels)}
    return {**schema, "properties": properties} if properties else schema


def _likeliest(server: Server, turns: list[Json], key: str, labels: list[str]) -> list[str]:
    """Labels that begin with the same token all stay, and the model writes one of them out."""
    prompt = server.fetch("/apply-template", {"messages": turns})["prompt"] + f"{_spoken(key)}:"
    reply = server.fetch("/completion", {"prompt": prompt, "n_predict": 1, "n_probs": _CANDIDATES, "temperature": 0})
    ranked = [entry["id"] for step in reply.get("completion_probabilities", ()) for entry in step["top_logprobs"]]
    starts = {label: server.fetch("/tokenize", {"content": f" {_spoken(label)}"})["tokens"][0] for label in labels}
    best = next((token for token in ranked if token in starts.values()), None)
    return [label for label in labels if starts[label] == best] or labels


def _spoken(name: str) -> str:
    return name.lower().replace("_", " ")
