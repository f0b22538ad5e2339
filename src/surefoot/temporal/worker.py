"""A process that does nothing but serve a Temporal task queue."""

from collections.abc import Sequence

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from surefoot.agent.base import BaseAgent
from surefoot.errors import UsageError
from surefoot.runs.deps import DepsFactory
from surefoot.skills import Skill
from surefoot.worker import Worker

LOCAL_SERVER = "localhost:7233"


async def serve(
    targets: Sequence[BaseAgent | Skill],
    *,
    address: str | Client = LOCAL_SERVER,
    namespace: str = "default",
    task_queue: str = "surefoot",
    deps: DepsFactory | None = None,
    concurrency: int = 100,
    grace: int = 20,
) -> None:
    """Run a `Worker` on a task queue until cancelled or sent SIGTERM, then hand its runs over.

    `address` may be a connected client, for TLS or an API key.
    """
    client = address if isinstance(address, Client) else await connect(address, namespace)
    worker = Worker(targets, deps=deps, concurrency=concurrency, temporal=client, task_queue=task_queue, grace=grace)
    await worker.serve()


async def connect(address: str = LOCAL_SERVER, namespace: str = "default") -> Client:
    try:
        client = await Client.connect(address, namespace=namespace)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    except (RuntimeError, ValueError, RPCError) as error:
        advice = "Check the address and the namespace. `temporal server start-dev` starts a server to try things on."
        raise UsageError(f"Cannot use Temporal at {address}: {str(error)[:300].rstrip('.')}. {advice}") from None
    return client
