"""Mobility traces: SUMO FCD, ns-2 and tables of positions, all read into one `Trace`."""

from wayside.scenario.traces.reader import describe_trace, read_trace
from wayside.scenario.traces.trace import Trace

__all__ = ["Trace", "describe_trace", "read_trace"]
