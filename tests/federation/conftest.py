import math

import pytest
import torch
from torch.utils.data import TensorDataset

from wayside.federation.job import Job, load_job
from wayside.federation.setup import Setup


def _blobs(count, seed, features=6, classes=3):
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(count) % classes
    x = torch.randn(count, features, generator=generator) + 4 * torch.eye(classes, features)[y]
    return TensorDataset(x, y)


@pytest.fixture
def blobs():
    """Three classes that a linear model separates, as a (training, test) pair of datasets."""
    return lambda count=600, **shape: (_blobs(count, 1, **shape), _blobs(300, 2, **shape))


@pytest.fixture
def make_setup(blobs):
    """A small job. `fleet__vehicles=4` stands for the key `fleet.vehicles`."""

    def make(model=None, data=None, private=True, **settings):
        base = {"model.name": "linear", "aggregation.protection": "none", "training.rounds": 3}
        base |= {} if private else {"privacy.epsilon": math.inf}
        base |= {key.replace("__", "."): value for key, value in settings.items()}
        return Setup.load(load_job(Job(), base), model, data or blobs())

    return make
