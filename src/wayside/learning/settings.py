"""The settings of `wayside train`, which stand under `train` in a file and in `--set`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wayside import config
from wayside.config import Count, Fraction, NonNegative, Positive, PositiveCount, Section

PRESETS = Path(__file__).parent / "presets"

Width = Annotated[PositiveCount, Field(le=1024)]
Layers = Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
BatchSize = Annotated[PositiveCount, Field(le=8192)]
Step = Annotated[float, Field(gt=0, le=1, strict=True)]
Rounds = Annotated[PositiveCount, Field(le=10**6)]
MemorySize = Annotated[PositiveCount, Field(le=10**6)]
Draws = Annotated[Count, Field(le=256)]
Tasks = Annotated[PositiveCount, Field(le=10**7)]


class Replay(Section):
    """What the algorithms that learn from a replay pool have in common."""

    decisions: PositiveCount = 120_000
    """Fragments to decide, in all."""
    updates: PositiveCount = 2000
    """Gradient steps, in all."""
    rounds: Rounds = 60
    """Deciding and updating take turns this many times."""
    episodes_at_once: Annotated[PositiveCount, Field(le=256)] = 16
    """Episodes that run side by side."""
    episode_s: Positive = 80.0
    """An episode is a stretch of the scenario of at most this length."""
    network: Literal["per-move", "flat"] = "per-move"
    """Whether a network scores one move at a time, or reads all twelve at once."""
    hidden: Layers = (32, 32)
    """Units in each hidden layer."""
    batch_size: BatchSize = 256
    """Decisions in each network's mini-batch."""
    learning_rate: Step = 3e-3
    """Adam's step size."""
    anneal: bool = True
    """Whether the step size and exploration fall evenly, to a tenth at the end."""
    tau: Step = 0.03
    """How far the target networks move toward the trained ones in an update."""
    pool_size: Annotated[int, Field(ge=1000, le=2 * 10**6, strict=True)] = 80_000
    """Decisions that the replay pool holds, at 0.8 kB each in memory and in a checkpoint."""
    task_discount: Fraction = 0.5
    """How much a decision cares for the next task of its slot. Its own task counts in full."""
    slot_discount: Annotated[float, Field(ge=0, lt=1, strict=True)] = 0.0
    """How much it cares for the next slot."""
    reward_scale: Positive = 1.0
    """The size that a typical move's reward is brought to."""
    masked: bool = True
    """Whether forbidden moves are ruled out in training too. If not, they run on board."""
    penalty: NonNegative = 0.1
    """The cost of asking for a forbidden move, where `masked` is false."""

    @model_validator(mode="after")
    def _fills_the_rounds(self) -> Self:
        if self.updates < self.rounds or self.decisions < 2 * self.rounds * self.episodes_at_once:
            raise ValueError(
                f"{self.rounds} rounds need an update each, and two decisions in each of "
                f"{self.episodes_at_once} episodes. Lower rounds, or raise updates and decisions."
            )
        return self


class CtmaAc(Replay):
    """Central training of multi-agent actor-critic."""

    shared: bool = True
    """One actor and critic for all vehicles, which fits any fleet; or a pair for each of at most
    100 vehicles."""
    entropy: NonNegative = 0.05
    """The weight of entropy in the actors' objective."""


class Sac(Replay):
    """Soft actor-critic."""

    entropy: Positive = 0.01
    """The first weight of entropy, which SAC then tunes."""


class Dqn(Replay):
    """Deep Q-learning."""

    learning_rate: Step = 1e-3
    """Adam's step size."""
    reward_scale: Positive = 0.1
    """The size that a typical move's reward is brought to. DQN's loss plays down errors over 1."""
    epsilon: Fraction = 0.05
    """The share of moves that are random, after a first round in which all are."""


class Proposing(Section):
    """DDRL's networks and memory. The defaults are those for problems other than scenarios."""

    networks: Annotated[PositiveCount, Field(le=64)] = 3
    """How many propose."""
    hidden: Layers = (120, 80)
    """Units in each hidden layer."""
    batch_size: BatchSize = 32
    """Picks in each network's mini-batch."""
    learning_rate: Step = 0.01
    """Adam's step size."""
    anneal: bool = True
    """Whether the step size falls evenly to 0."""
    memory_size: MemorySize = 1024
    """Picks that the shared memory holds."""
    draws: Draws = 16
    """Proposals that each network draws from its odds in training; with 0, its likeliest."""


class Ddrl(Proposing):
    """Distributed deep reinforcement learning: networks propose, and the cost model picks."""

    hidden: Layers = (32, 32)
    """Units in each hidden layer."""
    memory_size: MemorySize = 4096
    """Fragments that the shared memory holds, at 1.5 kB each."""
    draws: Draws = 1
    """Proposals that each network draws from its odds in training; with 0, its likeliest."""
    rounds: Rounds = 60
    """Deciding and updating take turns this many times."""
    decisions_per_round: PositiveCount = 1500
    """Fragments to decide in a round."""
    updates_per_round: PositiveCount = 50
    """Gradient steps in a round."""
    episode_s: Positive = 300.0
    """An episode is a stretch of the scenario of at most this length, cut off by a round's end."""


class Training(Section):
    """How a policy is trained and judged."""

    validations: Annotated[PositiveCount, Field(le=10_000)] = 20
    """Points on the learning curve. The best of them is the policy that is kept."""
    validation_tasks: Tasks = 3000
    """About how many tasks each point is measured on."""
    test_tasks: Tasks = 9000
    """About how many tasks the kept policy is tested on, over three seeds or more."""
    checkpoint_s: NonNegative = 10.0
    """The least time between checkpoints."""
    ctma_ac: CtmaAc = CtmaAc()
    ddrl: Ddrl = Ddrl()
    sac: Sac = Sac()
    dqn: Dqn = Dqn()


class TrainingFile(Section):
    train: Training = Training()


def load_training(source: str | Path | None, overrides: config.Overrides) -> Training:
    """Read a file, a preset or only the defaults, with keys such as `train.dqn.epsilon` on top."""
    file = None if source is None else config.locate(source, PRESETS)
    return config.load(TrainingFile, file, overrides).train
