"""Rows of the simulation's tables that run into a known fault of Surefoot's. CI leaves out these, and no others."""

UNFIXED = {
    "lost-request": "A connection that is lost after sending is reported to the model as a failure.",
    "lost-reply": "The same, and the model then pays again.",
    "late-reply": "The same for an HTTP client's time-out.",
    "land-late": "The same.",
    "paid-but-504": "The same for a 5xx, and for an MCP gateway's error -32001.",
    "pay_short_key": "`idempotent` takes no duration, so a key is used after the bank has forgotten it.",
    "cancel-while-paying": "An idempotent call that a cancellation cuts off is not shown as in doubt.",
    "cancel-and-kill": "The same, and `prune` takes a run that has a call in doubt.",
    "openai-without-key": "A retry of the `openai` client starts a second run.",
    "gateway-down": "A run whose MCP server is down ends unpaid.",
    "rolling-deploy": "An old worker sets a run aside for an hour.",
}
