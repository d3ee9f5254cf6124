"""Environments for reinforcement learning, and the algorithms behind `wayside train`."""
