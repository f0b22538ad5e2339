"""Picks the labels in a tiny model's typed output.

Left to itself such a model gives its favourite label whatever the text says. So each label is scored by how much more
likely the text makes it than no text does (contextual calibration: Zhao and others, "Calibrate Before Use", 2021).
"""

from surefoot.models.local.server import Server
from surefoot.types import Json

_MOST_LABELS = 50
_CANDIDATES = 5000


def narrow(server: Server, prompt: list[Json], schema: Json) -> Json:
    """The schema with each of its own enum fields cut down to the best label. This blocks."""
    properties = dict(schema.get("properties", {}))
    blank = [*(turn for turn in prompt if turn["role"] == "system"), {"role": "user", "content": "N/A"}]
    for key, node in properties.items():
        if "$ref" in node:
            node = schema.get("$defs", {}).get(node["$ref"].rpartition("/")[2], {})
        labels = node.get("enum", ())
        if 1 < len(labels) <= _MOST_LABELS and all(isinstance(label, str) and label for label in labels):
            spelt = [label.lower().replace("_", " ") for label in labels]
            starts = [server.fetch("/tokenize", {"content": label})["tokens"][0] for label in spelt]
            given, anyway = (_likelihoods(server, turns, key, starts) for turns in (prompt, blank))
            best = max(starts, key=lambda token: given[token] - anyway[token])
            # Labels that begin alike all stay, and the model writes one of them out.
            properties[key] = {"enum": [label for label, start in zip(labels, starts, strict=True) if start == best]}
    return {**schema, "properties": properties} if properties else schema


def _likelihoods(server: Server, turns: list[Json], key: str, tokens: list[int]) -> dict[int, float]:
    """The log-probability with which each token would begin the field's value."""
    opening = server.fetch("/apply-template", {"messages": turns})["prompt"] + f'{{"{key}": "'
    reply = server.fetch("/completion", {"prompt": opening, "n_predict": 1, "n_probs": _CANDIDATES, "temperature": 0})
    found = {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}
    return {token: found.get(token, min(found.values())) for token in tokens}
