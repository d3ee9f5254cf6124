"""A vehicle's side of a secure sum (Bonawitz et al. 2017): share, upload, sign, reveal."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from wayside.crypto import masking, shamir
from wayside.crypto.errors import ProtocolError, TooFewError
from wayside.crypto.identity import Enrolment, Identity
from wayside.crypto.masking import ADVERT_BYTES, Masks
from wayside.crypto.plan import SumPlan
from wayside.crypto.rings import ring_of
from wayside.crypto.shamir import SECRET_BYTES
from wayside.crypto.stored import StoredState
from wayside.crypto.wire import PAYLOAD, Kind, pack, unpack

Step = Literal["share", "upload", "sign", "reveal"]
STEPS: tuple[Step, ...] = get_args(Step)


class _Progress(StoredState):
    digest: bytes = b""
    step: Step = "reveal"
    reply: bytes = b""
    secrets: bytes = Field(b"", repr=False)
    """The self secret, then the pair secret. Shares in `held` have the same two halves."""
    held: dict[int, bytes] = Field({}, repr=False)
    advert: bytes = b""
    roster: bytes = b""
    survivors: tuple[int, ...] = ()


class Vehicle:
    """Takes each step once for each sum. Asked again, it repeats its stored answer.

    So masks never cover two vectors, and only one set of survivors is ever signed. A vehicle that
    can restart passes `store`, which gets `state()` before each answer is returned.
    """

    def __init__(
        self,
        vehicle: int,
        identity: Identity,
        enrolment: Enrolment,
        store: Callable[[bytes], object] | None = None,
    ) -> None:
        if enrolment.public(vehicle) != identity.public:
            raise ProtocolError(f"Vehicle {vehicle} is enrolled with other keys.")
        self.vehicle, self._identity, self._enrolment = int(vehicle), identity, enrolment
        self._store = store
        self._progress = _Progress()
        self._plan: SumPlan | None = None

    @property
    def last_sum(self) -> int:
        """The number of the latest sum that it has joined, or -1."""
        return self._progress.number

    def state(self) -> bytes:
        return self._progress.encode()

    def restore(self, state: bytes, plan: SumPlan | None = None) -> None:
        """Go on from the latest `state()`. Pass the plan of a sum that is still under way."""
        progress = _Progress.decode(state)
        if progress.number < self._progress.number:
            raise ProtocolError("The state is older than this vehicle's own.")
        self._progress = progress
        self._plan = plan if plan and plan.digest == progress.digest else None

    def share(self, plan: SumPlan) -> bytes:
        """Join a sum: draw its secrets, and seal a share of them to each neighbour."""
        me = self.vehicle
        if (plan.digest, "share") == (self._progress.digest, self._progress.step):
            self._plan = plan
            return self._progress.reply
        if plan.number <= self._progress.number:
            raise ProtocolError(f"Vehicle {me} has already joined sum {self._progress.number}.")
        if me not in plan.members:
            raise ProtocolError(f"Vehicle {me} is not in the cohort.")
        self_secret, pair_secret = shamir.new_secret(), shamir.new_secret()
        public_key = masking.mask_key(pair_secret).public_key().public_bytes_raw()
        advert, secrets = public_key + masking.commitment(self_secret), self_secret + pair_secret
        holders = plan.graph.holders(me)
        split = shamir.split(secrets, len(holders), plan.graph.shares_needed)
        shares = dict(zip(holders, split, strict=True))
        held = {me: shares.pop(me)}
        boxes = {
            peer: self._identity.seal(self._enrolment.public(peer), share, plan.digest + advert)
            for peer, share in shares.items()
        }
        reply = pack(Kind.SHARES, plan.digest, {me: advert, **boxes})
        self._advance(
            "share",
            reply,
            number=int(plan.number),
            digest=plan.digest,
            secrets=secrets,
            held=held,
            advert=advert,
        )
        self._plan = plan
        return reply

    def upload(self, inbox: bytes, values: NDArray[np.int64]) -> bytes:
        """Mask encoded values: once with its own mask, and once for each neighbour that shared."""
        plan, progress, me = self._expect("upload"), self._progress, self.vehicle
        if progress.step == "upload":
            return progress.reply
        plan.grid.check(values)
        parts = unpack(Kind.INBOX, plan.digest, inbox)
        plan.require_quorum(parts, "shared")
        adverts = {peer: part[:ADVERT_BYTES] for peer, part in parts.items()}
        if adverts.get(me) != progress.advert or set(map(len, adverts.values())) != {ADVERT_BYTES}:
            raise ProtocolError(f"The list of keys lacks vehicle {me}'s own, or is damaged.")
        masks, held = Masks(), dict(progress.held)
        masks.add_own(progress.secrets[:SECRET_BYTES])
        key = masking.mask_key(progress.secrets[SECRET_BYTES:])
        for peer in (parts.keys() - {me}).intersection(plan.graph.holders(me)):
            box, context = parts[peer][ADVERT_BYTES:], plan.digest + adverts[peer]
            held[peer] = self._identity.unseal(self._enrolment.public(peer), box, context)
            masks.add_pair(key, adverts[peer], lower=me < peer)
        roster = masking.roster_statement(plan, adverts)
        signed = {me: self._identity.sign(roster), PAYLOAD: ring_of(plan).protect(values, masks)}
        reply = pack(Kind.UPLOAD, plan.digest, signed)
        return self._advance("upload", reply, secrets=b"", held=held, roster=roster)

    def sign(self, survivors: bytes) -> bytes:
        """Check that enough vehicles uploaded for the same roster, store them, and sign."""
        plan, progress = self._expect("sign"), self._progress
        if progress.step == "sign":
            return progress.reply
        uploaded = unpack(Kind.SURVIVORS, plan.digest, survivors)
        plan.require_quorum(uploaded, "uploaded")
        self._enrolment.verify(uploaded, progress.roster)
        if self.vehicle not in uploaded:
            raise ProtocolError(f"Vehicle {self.vehicle} is not among the survivors.")
        if not plan.graph.connects(uploaded):
            raise TooFewError("The survivors form separate groups, whose sums would open apart.")
        view = masking.view_of(progress.roster, uploaded)
        signature = self._identity.sign(masking.survivor_statement(plan, view))
        reply = pack(Kind.SIGNATURES, plan.digest, {self.vehicle: signature})
        return self._advance("sign", reply, survivors=tuple(uploaded))

    def reveal(self, signatures: bytes) -> bytes:
        """Give up one share for each peer: of a survivor's self secret, else of its pair secret."""
        plan, progress = self._expect("reveal"), self._progress
        if progress.step == "reveal":
            return progress.reply
        signed = unpack(Kind.SIGNATURES, plan.digest, signatures)
        plan.require_quorum(signed, "signed")
        survivors = set(progress.survivors)
        view = masking.view_of(progress.roster, survivors)
        self._enrolment.verify(signed, masking.survivor_statement(plan, view))
        shares = {
            peer: share[:SECRET_BYTES] if peer in survivors else share[SECRET_BYTES:]
            for peer, share in progress.held.items()
        }
        return self._advance("reveal", pack(Kind.REVEAL, plan.digest, shares), held={})

    def _expect(self, step: Step) -> SumPlan:
        """The plan, provided that `step` is the next one or the one just taken."""
        if self._plan is None or STEPS.index(step) - STEPS.index(self._progress.step) not in (0, 1):
            raise ProtocolError(f"Vehicle {self.vehicle} cannot {step} at this point.")
        return self._plan

    def _advance(self, step: Step, reply: bytes, **changes: object) -> bytes:
        progress = self._progress.model_copy(update={"step": step, "reply": reply, **changes})
        if self._store:
            self._store(progress.encode())
        self._progress = progress
        return reply
