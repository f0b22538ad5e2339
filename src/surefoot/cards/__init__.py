"""The cards on which a person decides what a run waits for. The chat page and the viewer share them.

`card_of` describes a pending item, static/cards.js draws it, and `submit` checks and stores what the person chose.
"""

from importlib.resources import files

from surefoot.cards.card import Card, card_of, need_of, objection_to, waits_for
from surefoot.cards.deciding import Choice, ChoiceReply, submit

__all__ = [
    "Card",
    "Choice",
    "ChoiceReply",
    "card_of",
    "need_of",
    "objection_to",
    "static_file",
    "submit",
    "waits_for",
]


def static_file(name: str) -> str:
    """The text of `cards.js` or `cards.css`."""
    return (files("surefoot.cards") / "static" / name).read_text("utf-8")
