"""Measurements of Wayside. Run one as `python -m benchmarks.<name>`."""
