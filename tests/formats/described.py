"""The agent of export-1-described.jsonl. Release 057ab00 sent only some of these descriptions."""

from typing import Annotated

from pydantic import BaseModel

from surefoot.decorators import Agent
from surefoot.testing import TestModel


class Quote(BaseModel):
    price: Annotated[int, "In cents"]


def price(sku: str, count: Annotated[int, "How many"]) -> int:
    """Look up a price.

    Args:
        sku: The item.

    Returns:
        The price in cents.
    """
    return 5


agent = Agent(TestModel(), output_type=Quote, tools=[price])
