"""Federated learning on real devices, as a Flower app."""

import os

# Flower reads these as it is imported, so they are set before any module here imports it.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
