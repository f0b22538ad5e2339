"""Guards: what may pass between a run and its model.

detectors/ finds things in a text. A guard (guards.py, personal.py, judge.py) decides what to do about them, and
pipeline.py runs the guards in order. Masking puts a placeholder in place of a value, and vault.py keeps the value.
scrubbing.py, masking.py and late.py hide the same things in what is stored. outsiders.py and provenance.py serve the
rule on untrusted text.
"""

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
