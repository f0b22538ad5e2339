"""Finding things by their words, with no model: a tool among many, and a passage in a long text."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from surefoot.guardrails.text import UNSPACED, regex
from surefoot.types import Json

PASSAGE = 200  # Characters within which the words of a search count as standing together.
MOST_QUERY_WORDS = 30
CLOSE_TO_BEST = 0.6  # A tool that scores less than this share of the best match would only lengthen every request.
TASK_WEIGHT = 0.1  # The task only decides between tools that match the query about equally.
_MOST_HITS_OF_A_WORD = 20_000  # A word that is so common says next to nothing.

_WORD = rf"[{UNSPACED}]|[^\W_{UNSPACED}]+"
_CAMEL_HUMP = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
_ENDING = r"(?<=\w{3})(?:ies|ied|ing|es|ed|(?<!s)s|e|y)$"
_FILLERS = frozenset(
    {"a", "an", "and", "are", "for", "from", "i", "in", "is", "it", "me", "my", "of", "on", "or", "that", "the", "this"}
    | {"to", "what", "with"}
)


def words_of(text: str) -> list[str]:
    """The words of a text or of an identifier, in lower case and without accents."""
    spaced = regex(_CAMEL_HUMP).sub(" ", text)
    if not spaced.isascii():
        letters = (letter for letter in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(letter))
        spaced = unicodedata.normalize("NFC", "".join(letters))
    return [word for word in regex(_WORD).findall(spaced.casefold()) if word not in _FILLERS]


def matching_tools(query: str, specs: Sequence[Json], task: str) -> list[Json]:
    """The tools that the query names exactly, and then those that match its words well, the best first.

    Among those, the words of the user's `task` count too: a model may search for "invoice" when told to cancel one.
    """
    names = {name.casefold() for name in re.findall(r"[\w-]+", query)}
    named = [spec for spec in specs if spec["name"].casefold() in names]
    named.sort(key=lambda spec: spec["name"] != query.strip())
    by_query = _tool_scores(query, specs)
    by_task = _tool_scores(task, specs)
    least = max(by_query, default=0) * CLOSE_TO_BEST
    matches = [index for index, score in enumerate(by_query) if score > least and specs[index] not in named]
    matches.sort(key=lambda index: -(by_query[index] + TASK_WEIGHT * by_task[index]))
    return [*named, *(specs[index] for index in matches)]


def _tool_scores(text: str, specs: Sequence[Json]) -> list[float]:
    """Names are scored by themselves. A word that is in every description may still be in only a few names."""
    wanted = [*dict.fromkeys(map(_stem, words_of(text[:2000])))][:MOST_QUERY_WORDS]
    by_name = _scores(wanted, [_stems(spec["name"]) for spec in specs])
    by_text = _scores(wanted, [_stems(" ".join(_descriptions(spec))) for spec in specs])
    return [2 * name_score + text_score for name_score, text_score in zip(by_name, by_text, strict=True)]


def places_of(query: str, text: str) -> list[int]:
    """Where the query stands in the text, in any letter case."""
    return [match.start() for match in re.finditer(re.escape(query), text, re.IGNORECASE)]


def best_passages(query: str, text: str) -> list[tuple[float, int]]:
    """The score and the place of each passage that has some of the query's words. Rare words count for more."""
    scores: dict[int, float] = {}
    anchors: dict[int, tuple[float, int]] = {}  # For each passage, the weight and the place of its rarest word.
    words = [word for word in regex(rf"[{UNSPACED}]|[^\W{UNSPACED}]+").findall(query.lower()) if word not in _FILLERS]
    for stem in [*dict.fromkeys(map(_stem, words))][:MOST_QUERY_WORDS]:
        places = places_of(stem, text)
        if not 0 < len(places) <= _MOST_HITS_OF_A_WORD:
            continue
        first_in_passage = {place // PASSAGE: place for place in reversed(places)}
        weight = _rarity(len(first_in_passage), len(text) // PASSAGE + 1)
        for passage, place in first_in_passage.items():
            anchors[passage] = max(anchors.get(passage, (0.0, 0)), (weight, place))
        for near in {passage + step for passage in first_in_passage for step in (-1, 0, 1)}:
            scores[near] = scores.get(near, 0.0) + weight
    return [(scores[passage] + weight, place) for passage, (weight, place) in anchors.items()]


def _stem(word: str) -> str:
    """So that "invoice", "invoices" and "invoiced" are one word. It knows only English endings."""
    return regex(_ENDING).sub("", word)


@lru_cache(maxsize=4096)
def _stems(text: str) -> Counter[str]:
    return Counter(map(_stem, words_of(text)))


def _descriptions(schema: object) -> Iterator[str]:
    """Each description, parameter name and choice in a tool's spec."""
    if isinstance(schema, list):
        for item in schema:
            yield from _descriptions(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield value
            elif key in ("properties", "enum") and isinstance(value, dict | list):
                yield from (name for name in value if isinstance(name, str))
            yield from _descriptions(value)


def _scores(query: list[str], documents: list[Counter[str]]) -> list[float]:
    """BM25, in which a word that begins with another, as "shipment" does with "ship", counts for half."""
    scores = [0.0] * len(documents)
    vocabulary = set().union(*documents)
    usual_length = sum(document.total() for document in documents) / max(len(documents), 1) or 1
    for wanted in query:
        relatives = [word for word in vocabulary if _are_related(word, wanted)]
        counts = [document[wanted] + sum(document[word] for word in relatives) / 2 for document in documents]
        weight = _rarity(sum(map(bool, counts)), len(documents))
        for index, count in enumerate(counts):
            damping = 0.3 + 0.9 * documents[index].total() / usual_length
            scores[index] += weight * count / (count + damping)
    return scores


def _are_related(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return 4 <= len(shorter) < len(longer) and longer.startswith(shorter)


def _rarity(holders: int, total: int) -> float:
    return math.log(1 + (total - holders + 0.5) / (holders + 0.5))
