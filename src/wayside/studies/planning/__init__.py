"""Deployment planning: the cheapest RSUs, sizes and UAVs that meet a target."""
