"""Policies, the cost estimate that they share, and the lower bound on any of them."""
