"""Connecting to Temporal, and a process that does nothing but serve one of its task queues."""

from collections.abc import Sequence

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from surefoot.agent.base import BaseAgent
from surefoot.errors import UsageError
from surefoot.runs.deps import DepsFactory
from surefoot.skills import Skill
from surefoot.worker import Worker
from surefoot.worker.fleet import TASK_QUEUE
from surefoot.worker.notifying import Notify

LOCAL_SERVER = "localhost:7233"


async def serve(
    targets: Sequence[BaseAgent | Skill],
    *,
    address: str | Client | None = None,
    namespace: str | None = None,
    task_queue: str = TASK_QUEUE,
    deps: DepsFactory | None = None,
    concurrency: int = 100,
    grace: int = 20,
    notify: Notify | None = None,
    fair_by: str | None = None,
) -> None:
    """Run a `Worker` on a task queue until cancelled or sent SIGTERM, and then hand its runs over.

    `address` and `namespace` are as for `connect`, and `address` may also be a connected client. The other options
    are the worker's. Raises UsageError if one is wrong, or the server cannot be used.
    """
    client = address if isinstance(address, Client) else await connect(address, namespace)
    worker = Worker(
        targets,
        deps=deps,
        concurrency=concurrency,
        temporal=client,
        task_queue=task_queue,
        grace=grace,
        notify=notify,
        fair_by=fair_by,
    )
    await worker.serve()


async def connect(address: str | None = None, namespace: str | None = None, profile: str | None = None) -> Client:
    """A client with Temporal's own settings: its `TEMPORAL_*` variables, over a `profile` of its `temporal.toml`.

    Those give TLS and an API key too. `address` and `namespace` replace theirs, and default to a server on this
    machine. Raises UsageError if the settings cannot be read, or the server cannot be used.
    """
    try:
        settings = ClientConfig.load_client_connect_config(profile)
    except (RuntimeError, OSError, ValueError) as error:
        # The rest of the message may quote a line of the file, and so a key.
        raise UsageError(f"Cannot read Temporal's settings: {str(error).splitlines()[0]}") from None
    settings["target_host"] = address or settings.get("target_host") or LOCAL_SERVER
    settings["namespace"] = namespace or settings.get("namespace") or "default"
    try:
        client = await Client.connect(**settings)
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except (RuntimeError, ValueError, RPCError) as error:
        raise UsageError(
            f"Cannot use Temporal at {settings['target_host']}: {str(error)[:300].rstrip('.')}. "
            "Check the address, the namespace and any TEMPORAL_API_KEY or TEMPORAL_TLS settings. "
            "`temporal server start-dev` starts a server to try things on."
        ) from None
    return client
