"""Means over seeds, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit


def over_seeds(values: Sequence[float]) -> dict[str, Any]:
    """The mean, its 95% interval by Student's t (`None` for one seed), and the values."""
    mean, seeds = float(np.mean(values)), len(values)
    interval = None
    if seeds > 1:
        half = float(stdtrit(seeds - 1, 0.975) * np.std(values, ddof=1) / seeds**0.5)
        interval = [mean - half, mean + half]
    return {"mean": mean, "ci95": interval, "seeds": list(values)}
