"""A record of a federated run that a partner can check, and that pays its contributors."""
