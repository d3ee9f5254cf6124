"""The levels that policies see: a classifier's verdict on features drawn for the true level."""

import numpy as np

from wayside.arrays import Floats, Ints
from wayside.privacy import classifier
from wayside.scenario.schema import Scenario

_FEATURES = 4  # how far a fragment tells of identity, location, payment and the body
_TRAINING_ROWS = 4000
_FEWEST_ROWS = 40


class LevelSource:
    """Level k has four independent unit-variance Gaussian features, each with a mean of
    k × separation / 2. The classifier is fitted on a sample with the workload's mix of levels."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._rng = rng.spawn(1)[0]  # so that the tasks are the same for every classifier
        self._step = scenario.privacy.separation / _FEATURES**0.5
        self._classifier = None
        mix = np.zeros(max(len(kind.levels) for kind in scenario.workload.types))
        for kind in scenario.workload.types:
            fragments = kind.share * sum(kind.fragments) / 2
            mix[: len(kind.levels)] += fragments * np.array(kind.levels) / sum(kind.levels)
        rule = scenario.privacy.classifier
        if rule != "perfect" and np.count_nonzero(mix) > 1:
            rows = np.maximum(_TRAINING_ROWS * mix / mix.sum(), _FEWEST_ROWS * (mix > 0))
            levels = np.arange(len(mix)).repeat(rows.astype(int))
            self._classifier = classifier.fit(self._features(levels), levels, rule=rule)

    def classified(self, true_level: Ints) -> Ints:
        if self._classifier is None or len(true_level) == 0:
            return true_level
        return self._classifier.classify(self._features(true_level))

    def _features(self, level: Ints) -> Floats:
        features = self._rng.standard_normal((len(level), _FEATURES))
        features += self._step * level[:, None]
        return features
