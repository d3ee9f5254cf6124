"""Private vehicular edge computing: offloading and federated learning on real traffic.

Each name below is imported on first use, so that a command loads only what it runs.
"""

import importlib
from typing import Any

from wayside.errors import require_extra

_HOMES = {
    "compare": "studies.compare",
    "train": "studies.train",
    "federate": "studies.federate",
    "study": "studies.study.run",
    "plan": "studies.planning.run",
    "audit": "studies.federate",
    "federate_devices": "studies.federate",
    "run_testbed": "studies.testbed",
    "serve_controller": "live.controller",
    "serve_edge": "live.edge",
    "enrol": "live.flower.enrol",
    "serve_link": "live.flower.link",
    "serve_node": "live.flower.node",
    "fit_table": "privacy.labelling",
    "apply_table": "privacy.labelling",
    "init": "scenario.starter",
    "read_trace": "scenario.traces",
    "describe_trace": "scenario.traces",
    "Stage": "scenario.stage",
    "Simulation": "sim.simulation",
    "Observation": "sim.observation",
    "Decision": "sim.observation",
    "Agent": "policies.trained.agent",
    "simulate": "policies.running",
    "estimate": "policies.estimate",
    "InputError": "errors",
    "CheckError": "errors",
    **dict.fromkeys(("LOCAL", "RSU", "OTHER_RSU", "UAV", "CLOUD", "NEIGHBOUR"), "sim.targets"),
}
_EXTRAS = {
    **dict.fromkeys(("run_testbed", "serve_controller", "serve_edge"), "live"),
    **dict.fromkeys(("enrol", "serve_link", "serve_node"), "flower"),
}
"""The names whose modules cannot be imported without an extra."""


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wayside' has no attribute {name!r}")
    if name in _EXTRAS:
        require_extra(_EXTRAS[name])
    return getattr(importlib.import_module(f"wayside.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
