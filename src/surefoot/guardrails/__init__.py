"""Guards: what may pass between a run and its model."""

from surefoot.guardrails.guards import InjectionGuard, PIIGuard, SecretsGuard, TopicGuard
from surefoot.guardrails.guards import cut as cut
from surefoot.guardrails.judge import ModelGuard
from surefoot.guardrails.pipeline import GuardrailPipeline

__all__ = ["GuardrailPipeline", "InjectionGuard", "ModelGuard", "PIIGuard", "SecretsGuard", "TopicGuard"]
