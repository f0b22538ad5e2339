"""Put one workload through one library: `python -m benchmarks.bill.clients LIBRARY WORKLOAD MODEL URL KEY`.

Each has its defaults, but for limits on turns and cost. pydantic-ai also has every cache setting turned on.
"""

import sys

from benchmarks.bill.workloads import WORKLOADS, Workload

MOST_TURNS = 500


def surefoot(workload: Workload, name: str, url: str, key: str) -> None:
    from surefoot import Agent, Model

    if "claude" in name:
        model = Model(f"anthropic/{name}", base_url=url, api_key=key)
    else:
        model = Model(f"openai/{name}", base_url=f"{url}/v1", api_key=key)
    options = {"memory": False, "max_turns": MOST_TURNS, "cost_budget": 100}
    agent = Agent("bill", workload.instructions, llm=model, tools=workload.tools, **options)
    for task in _tasks(workload):
        agent.run_sync(task, conversation_id="chat" if workload.is_conversation else None)


def deepagents(workload: Workload, name: str, url: str, key: str) -> None:
    from deepagents import create_deep_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    if "claude" in name:
        model = ChatAnthropic(model=name, base_url=url, api_key=key)
    else:
        model = ChatOpenAI(model=name, base_url=f"{url}/v1", api_key=key, use_responses_api=True)
    agent = create_deep_agent(model, workload.tools, system_prompt=workload.instructions)
    history = []
    for task in _tasks(workload):
        state = agent.invoke({"messages": [*history, ("user", task)]}, {"recursion_limit": 10 * MOST_TURNS})
        history = state["messages"] if workload.is_conversation else []


def pydantic_ai(workload: Workload, name: str, url: str, key: str) -> None:
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if "claude" in name:
        settings = {f"anthropic_cache_{part}": True for part in ("instructions", "tool_definitions", "messages")}
        model = AnthropicModel(name, provider=AnthropicProvider(base_url=url, api_key=key), settings=settings)
    else:
        model = OpenAIResponsesModel(name, provider=OpenAIProvider(base_url=f"{url}/v1", api_key=key))
    agent = Agent(model, instructions=workload.instructions, tools=workload.tools)
    history = None
    for task in _tasks(workload):
        result = agent.run_sync(task, message_history=history, usage_limits=UsageLimits(request_limit=MOST_TURNS))
        history = result.all_messages() if workload.is_conversation else None


def _tasks(workload: Workload) -> list[str]:
    return [f"Please deal with request {number}." for number in range(len(workload.tasks))]


LIBRARIES = {"surefoot": surefoot, "deepagents": deepagents, "pydantic-ai": pydantic_ai}

if __name__ == "__main__":
    library, workload_name, *connection = sys.argv[1:]
    LIBRARIES[library](WORKLOADS[workload_name], *connection)
