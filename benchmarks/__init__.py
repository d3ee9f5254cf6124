"""The measurements behind docs/figures.md. `python -m benchmarks --help` says how to rerun them.

A benchmark is a `@table` that yields rows. It is named `module.function`, and the page has a pair
of markers with that name.
"""
