"""The DDLO offloading problems (Huang et al.): 3 users with 3 tasks each, and their optima."""

from pathlib import Path

import numpy as np
from scipy.io import loadmat

FILE = Path("data", "ddlo", "MUMT_data_3x3.mat")
TRAINING = 16_000
"""The first so many problems are for training and tuning; the other 4,000 are for the test."""


def load(shared):
    """Task sizes in MB, problems × 9, and each problem's least cost."""
    data = loadmat(Path(shared) / FILE)
    return data["task_size"].astype(float), data["gain_min"].ravel()


def cost(sizes_mb, offloaded):
    """Energy plus delay, summed over the users."""
    bits = sizes_mb * 2**23
    remote = (bits * offloaded).reshape(-1, 3, 3).sum(axis=2)
    local = bits.reshape(-1, 3, 3).sum(axis=2) - remote
    delay = np.maximum(4.75e-7 * local, remote * (1.9e-7 + 3 / (12.5 * 2**23)))
    return (3.25e-7 * local + 2.92e-7 * remote + delay).sum(axis=1)
