"""A back office with 200 tools: ten actions on each of twenty kinds of record. The benchmarks use it too."""

KINDS = [
    *(
        "order",
        "invoice",
        "shipment",
        "customer",
        "supplier",
        "ticket",
        "subscription",
        "coupon",
        "warehouse",
        "product",
    ),
    *("employee", "contract", "meeting", "vehicle", "device", "campaign", "review", "expense", "project", "booking"),
]
ACTIONS = {
    "get": "Look up one {kind} by its id, and give all of its fields.",
    "cancel": "Cancel the {kind} with this id, so that nothing more happens with it.",
    "archive": "Move the {kind} with this id to the archive, where it is kept for ten years.",
    "restore": "Bring the {kind} with this id back from the bin.",
    "approve": "Mark the {kind} with this id as approved by the signed-in manager.",
    "export": "Write the {kind} with this id to a PDF file, and give the link to it.",
    "duplicate": "Make a copy of the {kind} with this id, and give the id of the copy.",
    "lock": "Lock the {kind} with this id, so that nobody can edit it.",
    "flag": "Flag the {kind} with this id for the attention of the fraud team.",
    "history": "List each change that was made to the {kind} with this id, and who made it.",
}
_NOTES = (
    " Ids come from the back office. An unknown id is an error, and each call is written to the audit trail with its"
    " reason. The region is eu, us or apac. With notify_owner, whoever is in charge of the record gets a short message."
)


def functions():
    """Plain functions, which any library can make tools of."""
    return [_function(action, kind) for kind in KINDS for action in ACTIONS]


def many_tools():
    from surefoot import tool  # The rivals' environment has no Surefoot.

    return [tool(function) for function in functions()]


def _function(action, kind):
    def function(id: str, region: str = "eu", reason: str = "", notify_owner: bool = False) -> str:
        return f"Done: {action} {kind} {id}."

    function.__name__ = function.__qualname__ = f"{action}_{kind}"
    function.__doc__ = ACTIONS[action].format(kind=kind) + _NOTES
    return function
