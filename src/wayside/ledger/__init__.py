"""A record of a federated run that a partner can check, and that pays its contributors."""

EXTRA_MODULES = ("coincurve", "eth", "eth_abi", "httpx")
"""What the `ledger` extra brings."""
