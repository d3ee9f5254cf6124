"""A record of a federated run that a partner can check, and that pays its contributors."""

EXTRA_MODULES = ("eth", "eth_abi", "eth_keys", "httpx")
"""What the `ledger` extra brings."""
