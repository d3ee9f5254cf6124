"""The testbed's real work: rounds of PBKDF2 over a fragment, in proportion to its cycles."""

import hashlib
import time
from dataclasses import dataclass

from wayside.live.work import Work

FUNCTION = "hash"
_TRIAL_ROUNDS = 10_000


@dataclass(frozen=True)
class Hashing:
    """The function of one node. A fragment takes the same rounds wherever it runs.

    With `cpu_hz`, the core is then held until a core of that speed would be through, as if it
    were throttled. Without it, only a policy's lower speed on board holds it.
    """

    rounds_per_cycle: float
    cpu_hz: float | None

    def __call__(self, work: Work) -> bytes:
        started_s = time.monotonic()
        rounds = max(1, round(work.cycles * self.rounds_per_cycle))
        key = hashlib.pbkdf2_hmac("sha256", work.data, b"", rounds)
        result = hashlib.shake_128(key).digest(max(len(key), int(work.result_bytes)))
        taken_s = time.monotonic() - started_s
        due_s = (work.cycles / self.cpu_hz if self.cpu_hz else taken_s) / work.speed
        if due_s > taken_s:
            time.sleep(due_s - taken_s)
        return result


def rounds_per_s() -> float:
    """What one of this machine's cores manages: the median of short trials, in CPU time."""
    times_s = []
    for _ in range(25):
        started_s = time.thread_time()
        hashlib.pbkdf2_hmac("sha256", b"", b"", _TRIAL_ROUNDS)
        times_s.append(time.thread_time() - started_s)
    return _TRIAL_ROUNDS / sorted(times_s)[len(times_s) // 2]
