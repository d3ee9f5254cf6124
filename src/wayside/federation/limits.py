"""Limits on what several keys and the data come to together. Each key's own is in `job`."""

MAX_VEHICLES = 100_000
MAX_SUM_VEHICLES = 2048
"""A group may be almost twice its planned size, and must still fit a secure sum."""
MAX_CLASSES = 10_000
MAX_LABEL_CHARACTERS = 100
MAX_HISTORY = 10_000
MAX_RECORDS = 50_000_000
MAX_VALUES = 2_000_000_000
"""In one array of records: as read, as cut into windows, and after a model's fixed front."""
MAX_BATCH_VALUES = 500_000_000
"""In the batches that a vehicle draws for one upload."""
MAX_ROUND_VALUES = 1_000_000_000
"""In all the uploads of one round, which are in memory together."""
MAX_LINKS = 1_000_000
"""The pairs of a round's vehicle and an RSU that the scheduler weighs."""
MAX_ROUND_S = 86_400
