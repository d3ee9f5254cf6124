"""What the tests' edge servers run, and the policy of their controller."""

import os
import time
from pathlib import Path


def wait_for_file(work):
    """Holds a core until the file named in the data's first line is there."""
    gate = Path(work.data.partition(b"\n")[0].decode())
    gate.with_suffix(".reached").touch()
    while not gate.exists():
        time.sleep(0.02)
    return b"through"


FUNCTIONS = {
    "reverse": lambda work: work.data[::-1],
    "echo": lambda work: work.data,
    "fresh": lambda work: os.urandom(8),
    "large": lambda work: bytes(2**25),
    "gate": wait_for_file,
    "divide": lambda work: bytes(1 // len(work.data)),
}


class Steered:
    """Takes each fragment's declared result size as its target, so that tests can choose."""

    def decide(self, observation):
        targets = observation.of_fragment("result_bytes").astype(int)
        if targets.max() == 99:
            raise RuntimeError("asked to fail")
        return targets
