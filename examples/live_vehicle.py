"""A vehicle that has two sensor readings summed. docs/live.md starts the servers for it.

python examples/live_vehicle.py SCENARIO CREDENTIALS CONTROLLER_URL
"""

import asyncio
import sys

import numpy as np

from wayside.live.tasks import Fragment
from wayside.live.vehicle import Vehicle
from wayside.privacy.classifier import fit


def total(work):
    return np.frombuffer(work.data, np.float32).sum().tobytes()


FUNCTIONS = {"total": total}  # edge servers load the same: --functions live_vehicle.py:FUNCTIONS


async def main(scenario, identity, controller):
    # One feature, the share of a reading that shows the driver. `wayside classify` fits real ones.
    classifier = fit([[0.0], [0.1], [0.9], [1.0]], levels=[0, 0, 3, 3])
    reading = np.full(100, 0.1, np.float32)
    task = [Fragment("total", reading, cycles=3e8, features=[share], clip=1) for share in (0, 1)]

    async with Vehicle(
        scenario,
        identity,
        FUNCTIONS,
        controller=controller,
        position=lambda: (250.0, 0.0),
        classifier=classifier,
    ) as vehicle:
        for result in await vehicle.run(task, deadline_s=5):
            how = result.place + ", perturbed" * result.perturbed
            print(f"level {result.level}, {how}: {np.frombuffer(result.data, np.float32)[0]:.1f}")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
