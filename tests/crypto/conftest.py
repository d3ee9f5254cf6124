import numpy as np
import pytest

from wayside.crypto.aggregator import Cloud
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.identity import Enrolment, Identity
from wayside.crypto.plan import SumPlan
from wayside.crypto.vehicle import Vehicle


class Walk:
    """A sum of five vehicles, of which three must survive, taken one step at a time."""

    def __init__(self, key=None, length=4):
        self.identities = [Identity.generate() for _ in range(5)]
        self.enrolment = Enrolment({v: each.public for v, each in enumerate(self.identities)})
        self.vehicles = [Vehicle(v, each, self.enrolment) for v, each in enumerate(self.identities)]
        self.plan = SumPlan(7, range(5), FixedPoint.sized(length, clip=1, cohort=5), 3, key=key)
        self.values = np.ones(length, np.int64)
        self.cloud = Cloud(self.plan, self.enrolment)
        self.shares = {each.vehicle: each.share(self.plan) for each in self.vehicles}
        self.inboxes = self.cloud.relay(self.shares)

    def upload(self, vehicles=range(5)):
        return [self.vehicles[v].upload(self.inboxes[v], self.values) for v in vehicles]

    def sign(self, survivors, vehicles=range(5)):
        return {v: self.vehicles[v].sign(survivors) for v in vehicles}

    def reveal(self, vehicles=range(5)):
        survivors = self.cloud.collect(self.upload(vehicles))
        confirmed = self.cloud.confirm(self.sign(survivors, vehicles))
        return {v: self.vehicles[v].reveal(confirmed) for v in vehicles}

    def another_cloud(self):
        cloud = Cloud(self.plan, self.enrolment)
        cloud.relay(self.shares)
        return cloud


@pytest.fixture
def start_walk():
    return Walk


@pytest.fixture
def walk():
    return Walk()
