"""The RSUs that propose and sign entries, taking turns to lead."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from wayside.errors import CheckError, InputError
from wayside.ledger.contract import Entry, Seat
from wayside.ledger.keys import Signer
from wayside.ledger.settings import LedgerSettings

Aggregate = Callable[[], bytes | None]
"""Works the model out again from the uploads. None if they do not bear the contributions out."""


def quorum(seats: int) -> int:
    """More than two thirds. With three seats or fewer that is all of them."""
    return 2 * seats // 3 + 1


def count_seats(settings: LedgerSettings, rsus: int) -> int:
    """The size of the committee. Refuses trial faults under which no round could be signed."""
    seats, faulty = min(rsus, settings.seats), {*settings.down, *settings.lying}
    if faulty and max(faulty) >= seats:
        key = "down" if max(faulty) in settings.down else "lying"
        raise InputError(f"ledger.{key}: the RSUs on the committee are 0 to {seats - 1}")
    if seats - len(faulty) < quorum(seats):
        raise InputError(
            f"ledger.down, ledger.lying: a round needs the signatures of {quorum(seats)} of the "
            f"{seats} RSUs. With {len(faulty)} at fault, use {3 * len(faulty) + 1} RSUs or more."
        )
    return seats


class Grounds(NamedTuple):
    """What each RSU has before it in a round."""

    model: bytes
    """The aggregate, as whoever leads the round works it out."""
    aggregate: Aggregate
    draft: Callable[[bytes, int], Entry]
    """Works out rewards and root, and gives the entry for a model and a leader."""


class Validator:
    """An honest RSU. It signs only the entry that it would have proposed itself."""

    def __init__(self, signer: Signer) -> None:
        self.signer = signer

    def propose(self, grounds: Grounds, seat: int) -> Entry | None:
        return grounds.draft(grounds.model, seat)

    def approves(self, grounds: Grounds, proposal: Entry) -> bool:
        model = grounds.aggregate()
        return model is not None and proposal == grounds.draft(model, proposal.leader)


class SilentValidator(Validator):
    def propose(self, grounds: Grounds, seat: int) -> Entry | None:
        return None

    def approves(self, grounds: Grounds, proposal: Entry) -> bool:
        return False


class LyingValidator(Validator):
    """Proposes a model with one bit changed, backs others' lies, and withholds from the truth."""

    def propose(self, grounds: Grounds, seat: int) -> Entry | None:
        return grounds.draft(grounds.model[:-1] + bytes([grounds.model[-1] ^ 1]), seat)

    def approves(self, grounds: Grounds, proposal: Entry) -> bool:
        return not super().approves(grounds, proposal)


class Committee:
    def __init__(
        self, signers: Sequence[Signer], down: Sequence[int] = (), lying: Sequence[int] = ()
    ) -> None:
        kinds = dict.fromkeys(lying, LyingValidator) | dict.fromkeys(down, SilentValidator)
        self.validators = [kinds.get(seat, Validator)(each) for seat, each in enumerate(signers)]

    def agree(
        self, number: int, grounds: Grounds, hash_of: Callable[[Entry], bytes]
    ) -> tuple[Entry, list[Seat]]:
        """The entry of a round, signed. If a leader finds no quorum, the next RSU leads."""
        size = len(self.validators)
        for turn in range(number - 1, number - 1 + size):
            leader = turn % size
            proposal = self.validators[leader].propose(grounds, leader)
            if proposal and (backers := self._canvass(grounds, proposal)):
                digest = hash_of(proposal)
                return proposal, [
                    each.signer.sign_compact(digest)
                    if seat in backers
                    else (int(each.signer.address, 16), 0)
                    for seat, each in enumerate(self.validators)
                ]
        raise CheckError(
            f"round {number}: no {quorum(size)} of the {size} RSUs found the same aggregate, "
            "so nothing was recorded"
        )

    def _canvass(self, grounds: Grounds, proposal: Entry) -> list[int] | None:
        """Ask the RSUs after the leader until there is a quorum. More would only cost gas."""
        size, backers = len(self.validators), [proposal.leader]
        for step in range(1, size):
            seat = (proposal.leader + step) % size
            if len(backers) < quorum(size) and self.validators[seat].approves(grounds, proposal):
                backers.append(seat)
        return backers if len(backers) == quorum(size) else None
