"""Guards: what may pass between a run and its model."""

from surefoot.guardrails.detectors.presidio import PresidioNames
from surefoot.guardrails.guards import InjectionGuard, SecretsGuard, TopicGuard
from surefoot.guardrails.guards import cut as cut
from surefoot.guardrails.judge import ModelGuard
from surefoot.guardrails.personal import PIIGuard
from surefoot.guardrails.pipeline import GuardrailPipeline

__all__ = [
    "GuardrailPipeline",
    "InjectionGuard",
    "ModelGuard",
    "PIIGuard",
    "PresidioNames",
    "SecretsGuard",
    "TopicGuard",
]
