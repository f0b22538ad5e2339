"""What a LangSmith trace shows of an agent with the LangChain adapter."""

from unittest.mock import MagicMock

import langsmith

from tests.adapters.desk import Desk
from tests.adapters.frameworks import LangChain


async def test_a_trace_has_each_call_and_nothing_in_the_adapters_spans(provider, tmp_path):
    client = MagicMock(otel_exporter=None)
    with langsmith.tracing_context(enabled=True, client=client):
        await Desk(LangChain, provider.url, tmp_path / "ledger", is_native=True).handle()

    spans = {call.kwargs["id"]: call.kwargs for call in client.create_run.call_args_list}
    outputs = {call.kwargs["run_id"]: call.kwargs["outputs"] for call in client.update_run.call_args_list}
    calls = [span for span in spans.values() if span["run_type"] in ("llm", "tool")]
    placed = [(span["name"], spans[span["parent_run_id"]]["name"]) for span in calls]
    assert placed == [("ChatOpenAI", "model"), ("pay", "tools"), ("ChatOpenAI", "model")]
    assert all(outputs[span["id"]] for span in calls)

    hooks = [span for span in spans.values() if span["name"].startswith("Surefoot.")]
    assert len(hooks) == 3
    assert not any(span["inputs"] or outputs[span["id"]] for span in hooks)
