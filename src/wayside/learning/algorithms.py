"""The algorithms of `wayside train`, by name."""

from pkgutil import resolve_name

from wayside.config import Section
from wayside.errors import InputError, require_extra
from wayside.learning.learner import Learner
from wayside.learning.settings import Training
from wayside.scenario.stage import Stage

ALGORITHMS = {
    "ctma-ac": "wayside.learning.actor_critic:ActorCritic",
    "ddrl": "wayside.learning.ddrl.learner:DdrlLearner",
    "sac": "wayside.learning.baselines:SacLearner",
    "dqn": "wayside.learning.baselines:DqnLearner",
}
"""Each is imported only when used, and has the section of `Training` that bears its name."""


def section_name(algorithm: str) -> str:
    if algorithm not in ALGORITHMS:
        raise InputError(f"--algo {algorithm}: give one of {', '.join(ALGORITHMS)}")
    return algorithm.replace("-", "_")


def make_learner(algorithm: str, stage: Stage, training: Training, seed: int) -> Learner:
    settings: Section = getattr(training, section_name(algorithm))
    require_extra("learn")
    learner: Learner = resolve_name(ALGORITHMS[algorithm])(stage, settings, seed)
    return learner
