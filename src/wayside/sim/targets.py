"""The places where a fragment can run. A policy picks one of these nine for each fragment."""

import numpy as np

LOCAL = 0
"""On board."""
RSU = 1
"""The serving RSU."""
OTHER_RSU = 2
"""This and the next two are the RSUs nearest to the serving one, reached through it."""
UAV = 5
"""The nearest UAV that hovers in range."""
CLOUD = 6
NEIGHBOUR = 7
"""This and the next are the two nearest vehicles in range."""
TARGETS = 9

OTHER_RSUS = UAV - OTHER_RSU
KIND_NAMES = ("local", "v2v", "rsu", "uav", "cloud")
KIND_OF_TARGET = np.array([0, 2, 2, 2, 2, 3, 4, 1, 1])
"""For each target, its index in `KIND_NAMES`."""

SPEEDS = np.array([0.25, 0.5, 0.75, 1.0])
"""The shares of its full speed at which a vehicle can run a fragment."""

NONE = -1
"""Where an index is expected: no such server, station, band or fragment."""
