"""A policy of your own. Run it with:

wayside compare city --policy examples/quickest.py:Quickest --policy rsu --set duration_s=30
"""

import numpy as np


class Quickest:
    """Send each fragment where it would finish first if it had the network to itself."""

    def decide(self, seen):
        upload_s = 8 * seen.size_bytes[:, None] / seen.rate_bps
        compute_s = seen.cycles[:, None] / seen.cpu_hz
        finish_s = upload_s + seen.delay_s + seen.queue_s + compute_s
        return np.where(seen.mask, finish_s, np.inf).argmin(axis=1)
