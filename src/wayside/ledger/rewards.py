"""How the pool is shared out, in whole wei."""

from collections.abc import Sequence


def apportion(amount: int, weights: Sequence[int]) -> list[int]:
    """Split `amount` by largest remainder. If every weight is zero, nothing is given out."""
    total = sum(weights)
    if total == 0:
        return [0] * len(weights)
    shares = [amount * weight // total for weight in weights]
    by_remainder = sorted(range(len(weights)), key=lambda i: -(amount * weights[i] % total))
    for index in by_remainder[: amount - sum(shares)]:
        shares[index] += 1
    return shares


def round_weights(accepted: Sequence[bool], scores: Sequence[int | None]) -> list[int]:
    """By score where every accepted update has one, else equally. A rejected one weighs nothing."""
    pairs = list(zip(accepted, scores, strict=True))
    if any(counts and score is None for counts, score in pairs):
        return [int(counts) for counts in accepted]
    return [max(score or 0, 0) if counts else 0 for counts, score in pairs]
