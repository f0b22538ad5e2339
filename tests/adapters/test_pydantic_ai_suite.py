"""pydantic-ai's own suite for durable engines, from its installed package."""

from functools import partial

import pytest
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.durable_exec import DurabilityEngineSpec
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from surefoot import open_run, runs
from surefoot.adapters.pydantic_ai import Surefoot


class Crash(AbstractCapability):
    """Stops the run `second` once it has recorded so many units."""

    def __init__(self, after):
        self.after = after

    async def before_node_run(self, ctx, *, node):
        if len((await runs.get("second")).effects) >= self.after:
            raise RuntimeError("Crashed.")
        return node


class Engine:
    """A unit is a model call or a tool call with a result in the journal."""

    name = "Surefoot"

    def durability(self):
        capability = Surefoot()
        spec = DurabilityEngineSpec(engine_name=self.name, durable_unit_noun="effect", durable_container_noun="run")
        capability.engine_spec = spec  # The suite reads it, to see that results are not matched by their order.
        return capability

    async def run(self, agent, prompt):
        self.go = partial(agent.run, prompt)
        return await self.enter("first")

    async def recover(self, run, *, after=None):
        if after is None:
            return await self.enter(run.id)
        crashed = await self.enter("second", capabilities=[Crash(after)])  # A journal cannot be cut short.
        assert str(crashed.output) == "Crashed." and len(crashed.units) < len(run.units)
        return await self.enter("second")

    async def enter(self, run_id, **options):
        try:
            async with open_run("suite", run_id=run_id):
                output = (await self.go(**options)).output
        except Exception as error:
            output = error
        effects = (await runs.get(run_id)).effects
        units = [f"{effect.kind} {effect.name}" for effect in effects if not effect.error]
        return EngineRun(run_id, output, units, failed=[effect.name for effect in effects if effect.error])


class TestSurefoot(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Engine()
