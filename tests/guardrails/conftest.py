import pytest

from surefoot.guardrails.context import GuardContext, active
from surefoot.guardrails.vault import Vault


@pytest.fixture
def reports():
    return []


@pytest.fixture
def vault(reports):
    """What the engine provides around a pipeline call."""
    vault = Vault(b"a key")
    token = active.set(GuardContext(vault, lambda *report: reports.append(report), None))
    yield vault
    active.reset(token)
