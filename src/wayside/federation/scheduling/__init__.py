"""The time and energy of federated rounds on real roads, and the scheduler that shortens them."""

from wayside.federation.scheduling.records import Dropout, RoundOutcome, Work
from wayside.federation.scheduling.settings import Scheduling

__all__ = ["Dropout", "RoundOutcome", "Scheduling", "Work"]
