"""How many processes a command may use."""

from joblib import cpu_count

from wayside.errors import InputError


def count_workers(asked: int | None) -> int:
    """One for each core that this process may use, unless fewer are asked for."""
    if asked is not None and asked < 1:
        raise InputError(f"--workers {asked}: give a number from 1 up")
    return int(min(asked or cpu_count(), cpu_count()))
