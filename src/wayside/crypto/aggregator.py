"""The aggregators' side of a secure sum: RSUs add uploads, and the cloud opens their total."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from wayside.crypto import masking, shamir
from wayside.crypto.errors import ProtocolError, TooFewError
from wayside.crypto.identity import KEY_BYTES, Enrolment
from wayside.crypto.masking import ADVERT_BYTES, Masks
from wayside.crypto.plan import SumPlan
from wayside.crypto.rings import ring_of
from wayside.crypto.wire import PAYLOAD, VIEW, Kind, pack, unpack

Decrypt = Callable[[SumPlan, bytes], bytes]
"""`KeyHolder.decrypt`, or whatever carries a request to it."""


def add_uploads(
    plan: SumPlan,
    uploads: Iterable[bytes],
    verify: Callable[[Mapping[int, bytes]], None] | None = None,
) -> bytes:
    """An RSU's work: add uploads, or other RSUs' sums, into one message of the same form.

    A message is left out if it is malformed, repeats a vehicle, or has signatures that `verify`
    refuses. Its vehicles then count as dropouts, and their own masks keep it unreadable.
    """
    ring = ring_of(plan)
    signatures: dict[int, bytes] = {}

    def payloads() -> Iterator[bytes]:
        for upload in uploads:
            with suppress(ProtocolError):
                signed = unpack(Kind.UPLOAD, plan.digest, upload)
                payload = signed.pop(PAYLOAD, b"")
                if verify:
                    verify(signed)
                is_new = signed and signatures.keys().isdisjoint(signed)
                if is_new and len(payload) == ring.payload_bytes:
                    signatures.update(signed)
                    yield payload

    total = ring.add(payloads())
    return pack(Kind.UPLOAD, plan.digest, {**signatures, PAYLOAD: total})


class Cloud:
    """Runs one sum: `relay`, `collect`, `confirm`, `open`. Each takes what has arrived in time.

    A malformed or wrongly signed message counts as a dropout, and so does one for another plan.
    The cloud draws no randomness, so after a failover the same messages rebuild the same state.
    """

    def __init__(self, plan: SumPlan, enrolment: Enrolment) -> None:
        self.plan, self._enrolment = plan, enrolment
        self.survivors: tuple[int, ...] = ()
        self._adverts: dict[int, bytes] = {}
        self._signatures: dict[int, bytes] = {}
        self._masked = self._view = b""

    def relay(self, shares: Mapping[int, bytes]) -> dict[int, bytes]:
        """From each vehicle's shares, make each one's inbox: all adverts, and its own boxes."""
        plan = self.plan
        sent = {
            vehicle: parts
            for vehicle, parts in self._readable(Kind.SHARES, shares)
            if parts.keys() == set(plan.graph.holders(vehicle))
            and len(parts[vehicle]) == ADVERT_BYTES
        }
        plan.require_quorum(sent, "shared")
        self._adverts = adverts = {vehicle: parts[vehicle] for vehicle, parts in sent.items()}
        inboxes = {}
        for vehicle, parts in sent.items():
            peers = parts.keys() & sent.keys() - {vehicle}
            boxes = {peer: adverts[peer] + sent[peer][vehicle] for peer in peers}
            inboxes[vehicle] = pack(Kind.INBOX, plan.digest, adverts | boxes)
        return inboxes

    def collect(self, uploads: Iterable[bytes]) -> bytes:
        """Add the RSUs' sums, and name the survivors. The answer goes to each of them."""
        plan = self.plan
        if self.survivors or not self._adverts:
            raise ProtocolError("Uploads are collected once, after the shares are relayed.")
        roster = masking.roster_statement(plan, self._adverts)
        total = add_uploads(plan, uploads, lambda signed: self._enrolment.verify(signed, roster))
        uploaded = unpack(Kind.UPLOAD, plan.digest, total)
        masked = uploaded.pop(PAYLOAD)
        plan.require_quorum(uploaded, "uploaded")
        self.survivors = tuple(sorted(uploaded))
        self._masked, self._view = masked, masking.view_of(roster, uploaded)
        return pack(Kind.SURVIVORS, plan.digest, uploaded)

    def confirm(self, signatures: Mapping[int, bytes]) -> bytes:
        """Bundle the survivors' signatures. The answer goes to each vehicle that signed."""
        statement = masking.survivor_statement(self.plan, self._view)
        for vehicle, parts in self._readable(Kind.SIGNATURES, signatures):
            signature = {vehicle: parts.get(vehicle, b"")}
            with suppress(ProtocolError):
                self._enrolment.verify(signature, statement)
                self._signatures.update(signature)
        self.plan.require_quorum(self._signatures, "signed")
        return pack(Kind.SIGNATURES, self.plan.digest, self._signatures)

    def open(
        self, reveals: Mapping[int, bytes], decrypt: Decrypt | None = None
    ) -> NDArray[np.int64]:
        """The survivors' sum, on the plan's grid. One that no honest cohort could give raises."""
        plan = self.plan
        plan.require_quorum(self._signatures, "signed")
        revealed = dict(self._readable(Kind.REVEAL, reveals))
        plan.require_quorum(revealed, "revealed")
        masks = self._remaining_masks(revealed)
        total = ring_of(plan).unmask(self._decrypted(decrypt), masks)
        plan.grid.check(total, len(self.survivors))
        return total

    def _decrypted(self, decrypt: Decrypt | None) -> bytes:
        plan = self.plan
        if plan.key is None:
            return self._masked
        if decrypt is None:
            raise ValueError("An encrypted sum needs its key holder.")
        request = {**self._signatures, VIEW: self._view, PAYLOAD: self._masked}
        answer = decrypt(plan, pack(Kind.DECRYPT, plan.digest, request))
        return unpack(Kind.DECRYPTED, plan.digest, answer).get(PAYLOAD, b"")

    def _remaining_masks(self, revealed: Mapping[int, Mapping[int, bytes]]) -> Masks:
        """The survivors' own masks, and their masks with neighbours that never uploaded."""
        masks, survivors = Masks(), set(self.survivors)
        for owner, advert in self._adverts.items():
            secret = self._recover(owner, revealed)
            if owner in survivors:
                intact = masking.commitment(secret) == advert[KEY_BYTES:]
                masks.add_own(secret)
            else:
                key = masking.mask_key(secret)
                intact = key.public_key().public_bytes_raw() == advert[:KEY_BYTES]
                for peer in survivors.intersection(self.plan.graph.holders(owner)):
                    masks.add_pair(key, self._adverts[peer], lower=peer < owner)
            if not intact:
                raise ProtocolError(f"A share of vehicle {owner}'s secret is wrong.")
        return masks

    def _recover(self, owner: int, revealed: Mapping[int, Mapping[int, bytes]]) -> bytes:
        graph = self.plan.graph
        offered = (
            (place, share)
            for place, holder in enumerate(graph.holders(owner))
            if len(share := revealed.get(holder, {}).get(owner, b"")) == shamir.SECRET_BYTES
        )
        shares = dict(islice(offered, graph.shares_needed))
        if len(shares) < graph.shares_needed:
            raise TooFewError(f"Too few of vehicle {owner}'s neighbours are left to unmask it.")
        return shamir.combine(shares)

    def _readable(
        self, kind: Kind, messages: Mapping[int, bytes]
    ) -> Iterator[tuple[int, dict[int, bytes]]]:
        for vehicle in self.plan.cohort:
            with suppress(ProtocolError):
                yield vehicle, unpack(kind, self.plan.digest, messages.get(vehicle, b""))
