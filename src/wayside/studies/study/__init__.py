"""A study: a grid of settings, policies and seeds. `run.study` takes it from file to results."""
