"""Pipelines of plain and model-backed steps: rules first, the model only when needed."""

from surefoot.skills.check import check_skill
from surefoot.skills.model_steps import LMCaller, lm, strip_fences
from surefoot.skills.orchestrators import parallel, retry
from surefoot.skills.runner import aiter_skill, arun_skill, iter_skill, run_skill
from surefoot.skills.skill import Skill
from surefoot.skills.steps import ROOT, SkillContext, SkillResult, StepResult

__all__ = [
    "ROOT",
    "LMCaller",
    "Skill",
    "SkillContext",
    "SkillResult",
    "StepResult",
    "aiter_skill",
    "arun_skill",
    "check_skill",
    "iter_skill",
    "lm",
    "parallel",
    "retry",
    "run_skill",
    "strip_fences",
]
