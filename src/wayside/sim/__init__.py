"""The simulator: a compiled event engine, and what policies see of it."""
