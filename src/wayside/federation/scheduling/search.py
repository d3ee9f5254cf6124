"""Ways to choose each vehicle's RSU. All of them score a choice with the same `Evaluator`."""

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.federation.scheduling.descent import descend
from wayside.federation.scheduling.evaluator import Evaluator

CROSSOVER = 0.8
INERTIA, PULL = 0.7298, 1.4962  # the constriction coefficients
EFFORT_PER_VEHICLE = 300
"""The hybrid search stops once it has done the work of solving this many whole associations."""


def strongest(evaluator: Evaluator) -> Ints:
    association: Ints = evaluator.problem.gain_per_w.argmax(axis=1)
    return association


def greedy(evaluator: Evaluator) -> Ints:
    """Place vehicles one by one, each at the RSU that is then quickest.

    Those with the fewest RSUs to choose from go first, and among them the slowest to train.
    """
    fleet, reach = evaluator.problem.vehicles, evaluator.problem.gain_per_w > 0
    association = np.full(evaluator.vehicles, -1)
    for vehicle in np.lexsort((-fleet["cycles"] / fleet["cpu_hz"], reach.sum(axis=1))):
        choices = np.flatnonzero(reach[vehicle])
        trials = np.tile(association, (len(choices), 1))
        trials[:, vehicle] = choices
        times_s = evaluator.rsu_times(trials)[np.arange(len(choices)), choices]
        association[vehicle] = choices[times_s.argmin()]
    return association


def genetic(evaluator: Evaluator, rng: np.random.Generator) -> Ints:
    """A genetic algorithm of 50 individuals and 100 generations."""
    population = _random_associations(evaluator, rng, 50)
    population[0] = strongest(evaluator)
    for _ in range(100):
        population = _next_generation(evaluator, rng, population)
    return _fittest(evaluator, population)


def hybrid(evaluator: Evaluator, rng: np.random.Generator) -> Ints:
    """A swarm balances the RSUs' loads; a genetic algorithm with local search does the rest."""
    effort = EFFORT_PER_VEHICLE * max(evaluator.vehicles, 50)
    if not evaluator.offloads:
        effort *= 4  # with no ratios to find, a group is solved that much sooner
    population = _swarm(evaluator, rng, particles=7, steps=4)
    population[0] = descend(evaluator, _fittest(evaluator, population), effort)
    population = np.vstack([population, greedy(evaluator)])
    for _ in range(15):
        if evaluator.network.terms.effort >= effort:
            break
        population = _next_generation(evaluator, rng, population)
        population[-1] = descend(evaluator, _shake(evaluator, rng, population[0]), effort)
    return _fittest(evaluator, population)


def _shake(evaluator: Evaluator, rng: np.random.Generator, association: Ints) -> Ints:
    """A copy in which a few vehicles around the slowest RSU have changed to random RSUs."""
    slowest = evaluator.rsu_times(association[None]).argmax()
    nearby = np.flatnonzero(evaluator.problem.gain_per_w[:, slowest])
    shaken, association = rng.permutation(nearby)[:8], association.copy()
    association[shaken] = _random_rsus(evaluator, rng, shaken)
    return association


def _swarm(evaluator: Evaluator, rng: np.random.Generator, particles: int, steps: int) -> Ints:
    """Each particle's best association.

    A particle holds a bias in dB for each RSU, and vehicles join the RSU that is strongest with it.
    """
    with np.errstate(divide="ignore"):
        gain_db = 10 * np.log10(evaluator.problem.gain_per_w)

    def associate(bias_db: Floats) -> Ints:
        associations: Ints = (gain_db + bias_db[:, None]).argmax(axis=2)
        return associations

    position = rng.normal(0, 3, (particles, evaluator.rsus))
    position[0] = 0
    velocity = np.zeros_like(position)
    best, best_scores = position.copy(), evaluator.scores(associate(position))
    for _ in range(steps):
        own, social = PULL * rng.random((2, *position.shape))
        leader = best[best_scores.argmin()]
        velocity = INERTIA * velocity + own * (best - position) + social * (leader - position)
        position += velocity
        scores = evaluator.scores(associate(position))
        better = scores < best_scores
        best[better], best_scores[better] = position[better], scores[better]
    return associate(best)


def _next_generation(evaluator: Evaluator, rng: np.random.Generator, population: Ints) -> Ints:
    """Tournaments of three, uniform crossover and two mutations a child. The best one lives on."""
    size, genes = population.shape
    scores = evaluator.scores(population)
    ranked = population[scores.argsort(kind="stable")]
    mothers, fathers = ranked[rng.integers(size, size=(3, 2, size)).min(axis=0)]
    crossed = (rng.random((size, 1)) < CROSSOVER) & (rng.random((size, genes)) < 0.5)
    children: Ints = np.where(crossed, fathers, mothers)
    child, gene = np.nonzero(rng.random((size, genes)) < min(2 / genes, 0.5))
    children[child, gene] = _random_rsus(evaluator, rng, gene)
    children[0] = ranked[0]
    return children


def _random_associations(evaluator: Evaluator, rng: np.random.Generator, count: int) -> Ints:
    return _random_rsus(evaluator, rng, np.tile(np.arange(evaluator.vehicles), (count, 1)))


def _random_rsus(evaluator: Evaluator, rng: np.random.Generator, vehicles: Ints) -> Ints:
    """For each of `vehicles`, any RSU in its reach."""
    reach = evaluator.problem.gain_per_w[vehicles] > 0
    rsus: Ints = (reach + rng.random(reach.shape)).argmax(axis=-1)
    return rsus


def _fittest(evaluator: Evaluator, population: Ints) -> Ints:
    association: Ints = population[evaluator.scores(population).argmin()]
    return association
