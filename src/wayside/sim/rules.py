"""What the engine and the cost estimate agree on: protection, sealing and a task's cost."""

from wayside.jit import Record, Table, inline
from wayside.privacy.gaussian import gaussian_sigma, releases_within
from wayside.scenario.privacy_schema import Place, Privacy
from wayside.scenario.schema import Scenario
from wayside.sim.targets import KIND_NAMES, KIND_OF_TARGET, LOCAL

TIME_TOLERANCE_S = 1e-9
"""A task that ends this close after its deadline has met it; the rest is rounding."""


class Rules(Record):
    """The scenario's constants that a policy may know."""

    latency_weight: float  # `objective.latency`
    energy_weight: float  # `objective.energy`
    privacy_weight: float  # `objective.privacy`
    accuracy_weight: float  # `objective.accuracy`
    miss_weight: float  # `objective.miss`
    drop_late: bool  # whether a task is dropped at its deadline
    scores_entropy: bool  # whether privacy is scored by entropy, and not by exposure
    caches_inputs: bool  # whether caches hold inputs, and not results
    fading: bool  # `radio.fading`
    rsus: int  # how many there are
    levels: int  # how many privacy levels there are
    coalition: int  # how many readers pool what they hold
    perturbed_weight: float  # what a perturbed byte counts for in exposure
    noise_sigma: float  # of the noise that perturbs a fragment
    accuracy_loss: float  # of a perturbed fragment
    perturbations: int  # how many fragments a vehicle's whole budget pays for
    seal_cycles: float  # to seal or open any fragment
    seal_cycles_per_byte: float  # on top of that
    backhaul_bps: float  # of each RSU's wire
    slot_s: float  # between decisions


class Protection(Record):
    """A row of the protection table. Sets of targets have a bit for each."""

    plain_targets: int
    perturbed_targets: int
    sealed: bool
    cached: bool


def rules_of(scenario: Scenario, rsus: int) -> Rules:
    privacy = scenario.privacy
    sigma = gaussian_sigma(privacy.epsilon, privacy.delta)
    budget = privacy.budget_epsilon
    return Rules.one(
        **{f"{term}_weight": weight for term, weight in scenario.objective},
        drop_late=scenario.drop_late,
        scores_entropy=privacy.measure == "entropy",
        caches_inputs=scenario.cache.holds == "inputs",
        fading=scenario.radio.fading,
        rsus=rsus,
        levels=len(privacy.levels),
        coalition=privacy.coalition,
        perturbed_weight=privacy.perturbed_weight,
        noise_sigma=sigma,
        accuracy_loss=sigma**2 / (sigma**2 + privacy.noise_tolerance**2),
        perturbations=releases_within(budget, privacy.delta, sigma) if budget else 0,
        seal_cycles=privacy.seal_cycles,
        seal_cycles_per_byte=privacy.seal_cycles_per_byte,
        backhaul_bps=scenario.rsus.backhaul_mbps * 1e6,
        slot_s=scenario.slot_s,
    )


def protection_of(privacy: Privacy) -> Table[Protection]:
    def targets(places: tuple[Place, ...]) -> int:
        return sum(1 << i for i, kind in enumerate(KIND_OF_TARGET) if KIND_NAMES[kind] in places)

    return Protection.table(
        len(privacy.levels),
        plain_targets=[1 << LOCAL | targets(level.run_on) for level in privacy.levels],
        perturbed_targets=[targets(level.perturbed_on) for level in privacy.levels],
        sealed=[level.sealed for level in privacy.levels],
        cached=[level.cached for level in privacy.levels],
    )


@inline
def permitted_targets(protection: Protection, perturbations_left: int) -> int:
    """The set of targets that the table and the budget allow."""
    if perturbations_left > 0:
        return protection.plain_targets | protection.perturbed_targets
    return protection.plain_targets


@inline
def seal_cycles(rules: Rules, size_bytes: float) -> float:
    """The work of sealing a fragment, and again of opening it."""
    return rules.seal_cycles + rules.seal_cycles_per_byte * size_bytes


@inline
def task_cost(
    rules: Rules, latency: float, energy: float, privacy: float, accuracy_loss: float, missed: bool
) -> float:
    """The cost of a task that ran to its end. `latency` and `energy` are over their scales."""
    return (
        rules.latency_weight * latency
        + rules.energy_weight * energy
        + rules.privacy_weight * privacy
        + rules.accuracy_weight * accuracy_loss
        + rules.miss_weight * missed
    )


@inline
def dropped_cost(rules: Rules, latency: float, energy: float, accuracy_loss: float) -> float:
    """The cost of an abandoned task. It is set so that no weights make losing work pay."""
    return task_cost(rules, max(latency, 1.0), max(energy, 1.0), 1.0, accuracy_loss, True)
