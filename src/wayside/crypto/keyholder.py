"""The holder of the Paillier key, a role apart from the aggregators."""

import hashlib
from collections.abc import Callable

from wayside.crypto.errors import ProtocolError, TooFewError
from wayside.crypto.identity import Enrolment
from wayside.crypto.masking import survivor_statement
from wayside.crypto.packing import PaillierRing
from wayside.crypto.paillier import PrivateKey
from wayside.crypto.plan import MIN_SURVIVORS, SumPlan
from wayside.crypto.stored import StoredState
from wayside.crypto.wire import PAYLOAD, VIEW, Kind, pack, unpack


class _Opened(StoredState):
    request: bytes = b""


class KeyHolder:
    """Decrypts one payload for each sum, once enough vehicles have signed its survivors.

    What it decrypts is still masked, so it learns nothing. `store` gets its state before it
    answers; pass the latest back as `state` after a restart.
    """

    def __init__(
        self,
        key: PrivateKey,
        enrolment: Enrolment,
        *,
        minimum: int = MIN_SURVIVORS,
        store: Callable[[bytes], object] | None = None,
        state: bytes | None = None,
    ) -> None:
        self.public = key.public
        self._key, self._enrolment, self._minimum, self._store = key, enrolment, minimum, store
        self._opened = _Opened() if state is None else _Opened.decode(state)

    def decrypt(self, plan: SumPlan, request: bytes) -> bytes:
        """Answer the cloud's request. Only the very same request may be repeated."""
        if plan.key != self.public:
            raise ProtocolError("The sum is under another key.")
        opened = _Opened(number=plan.number, request=hashlib.sha256(request).digest())
        if opened.number <= self._opened.number and opened != self._opened:
            raise ProtocolError(f"The key holder has already opened sum {self._opened.number}.")
        signed = unpack(Kind.DECRYPT, plan.digest, request)
        payload, view = signed.pop(PAYLOAD, b""), signed.pop(VIEW, b"")
        plan.require_quorum(signed, "signed")
        if len(signed) < self._minimum:
            raise TooFewError(f"The key holder opens no sum of under {self._minimum} vehicles.")
        self._enrolment.verify(signed, survivor_statement(plan, view))
        masked = PaillierRing(plan.grid, self.public).decrypt(self._key, payload)
        if self._store:
            self._store(opened.encode())
        self._opened = opened
        return pack(Kind.DECRYPTED, plan.digest, {PAYLOAD: masked})
