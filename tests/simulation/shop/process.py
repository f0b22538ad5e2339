"""One process of the shop: `python -m tests.simulation.shop.process ROLE WAY_TO_PAY...`.

A role that listens gets its socket as standard input, so that its address outlives the process.
"""

import asyncio
import inspect
import logging
import os
import signal
import socket
import sys
from pathlib import Path

import uvicorn
from aiohttp import web

from surefoot import Budget, configure
from surefoot.errors import JournalError, ReplayMismatchError, RunBusyError, RunPaused
from surefoot.server import Caller, create_app
from surefoot.skills import Skill, arun_skill
from surefoot.worker import Worker
from tests.simulation.shop import sabotage
from tests.simulation.shop.settings import Settings
from tests.simulation.shop.targets import TARGETS, Parts

NO_JOURNAL = 3  # The exit code of a process that could not open the journal.


def targets_from(parts):
    return {name: target.make(parts) for name, target in TARGETS.items()}


def worker_of(parts):
    folder = Path(parts.settings.folder)

    def deps():
        if (folder / "deps-down").exists():
            raise ConnectionError("The shop's own database is down.")

    def notify(notice):
        if (folder / "webhook-down").exists():
            raise ConnectionError("The staff's webhook is down.")
        # An empty file, since a full disk is one of the faults.
        (folder / "notices" / f"{notice.run_id} {notice.pending.id if notice.pending else notice.kind}").touch()

    return Worker(list(targets_from(parts).values()), concurrency=6, deps=deps, notify=notify, fair_by="tenant")


async def work(parts):
    await worker_of(parts).serve()


async def serve(parts):
    """The server, with a worker of its own. A bearer token is `TENANT:CUSTOMER`."""

    async def authenticate(request):
        tenant, customer = request.headers["authorization"].removeprefix("Bearer ").split(":")
        return Caller(customer, labels={"tenant": tenant, "customer": customer})

    async with worker_of(parts) as worker:
        app = create_app(worker, auth=authenticate, show_tools=True)
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1))
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        await server.serve([socket.socket(fileno=0)])


async def call(parts):
    """A web app with no worker, which runs each order inside its request."""
    targets = targets_from(parts)

    async def run(name, task, take_over=False, **options):
        target = targets[name]
        loop = TARGETS[name].loop
        if inspect.iscoroutinefunction(loop):
            return await loop(parts, task, take_over=take_over, **options)
        if loop:
            return await asyncio.to_thread(loop, parts, task, take_over=take_over, **options)
        if take_over:
            return await target.resume(options["run_id"], take_over=True)
        if isinstance(target, Skill):
            return await arun_skill(target, task, **options)
        return await target.run(task, **options)

    async def handle(request):
        asked = await request.json()
        try:
            result = await run(asked.pop("target"), **asked)
        except RunPaused as paused:
            return web.json_response({"status": "paused", "text": repr(paused.pending)})
        except (RunBusyError, JournalError, ReplayMismatchError) as error:  # The last: old code, in a rolling deploy.
            return web.json_response({"status": "try again", "text": repr(error)})
        except Exception as error:
            return web.json_response({"status": "failed", "text": repr(error)})
        return web.json_response({"status": "done", "text": repr(result)})

    runner = web.ServerRunner(web.Server(handle, access_log=None))
    await runner.setup()
    await web.SockSite(runner, socket.socket(fileno=0)).start()
    await asyncio.Event().wait()


ROLES = {"worker": work, "server": serve, "caller": call}


def main(role, *ways_to_pay):
    logging.basicConfig(format=f"%(asctime)s {role} {os.getpid()} %(name)s: %(message)s")
    settings = Settings.from_environment()
    if settings.without:
        sabotage.remove(settings.without)
    rules = settings.rules
    budget = Budget(lambda labels: rules.budgets[labels["tenant"]], per="tenant")
    configure(cost_budget=rules.cost_budget, budgets=[budget])
    try:
        asyncio.run(ROLES[role](Parts(settings, ways_to_pay)))
    except JournalError as error:
        logging.error("%s", error)
        sys.exit(NO_JOURNAL)


if __name__ == "__main__":
    main(*sys.argv[1:])
