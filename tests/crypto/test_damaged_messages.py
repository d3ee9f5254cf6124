"""Whatever arrives, only the protocol's own errors come out, and no other step falsifies a sum."""

import base64
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wayside.crypto import paillier
from wayside.crypto.aggregator import Cloud, add_uploads
from wayside.crypto.certificates import Authority, CertificateError, Trust
from wayside.crypto.errors import OutOfRangeError, ProtocolError
from wayside.crypto.keyholder import KeyHolder
from wayside.crypto.vehicle import Vehicle
from wayside.crypto.wire import Kind, pack, unpack
from wayside.errors import InputError

MESSAGES = "shares inbox upload survivors signature confirmed reveal request answer".split()  # noqa: SIM905
UNSIGNED_PAYLOADS = ("upload", "request", "answer")


def flipped(content, at, bit=0):
    at %= len(content)
    return content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


def damage(message, how, at):
    kind, digest = Kind(message[1]), message[2:34]
    parts = unpack(kind, digest, message)
    number = sorted(parts)[at % len(parts)]
    if how == "zero":
        parts[number] = bytes(len(parts[number]))
    if how == "drop":
        del parts[number]
    if how == "add":
        parts[at % 9 - 3] = parts[number]
    message = pack(kind, digest, parts)
    return {"flip": flipped(message, at), "cut": message[: at % len(message)]}.get(how, message)


@pytest.fixture(scope="module", params=["masks", "paillier"])
def key(request):
    return paillier.generate(2048) if request.param == "paillier" else None


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(MESSAGES),
    st.sampled_from(["flip", "cut", "zero", "drop", "add"]),
    st.integers(0, 2000),
)
def test_one_damaged_message_in_a_sum(start_walk, key, target, how, at):
    walk = start_walk(key and key.public)

    def sent(name, message, vehicle=0):
        return damage(message, how, at) if (name, vehicle) == (target, 0) else message

    def ask(step, name, messages, reply):
        replies = {}
        for v, message in messages.items():
            with suppress(ProtocolError):
                replies[v] = sent(reply, step(walk.vehicles[v], sent(name, message, v)), v)
        return replies

    def decrypt(plan, request):
        return sent(
            "answer", KeyHolder(key, walk.enrolment).decrypt(plan, sent("request", request))
        )

    with suppress(ProtocolError, OutOfRangeError):
        cloud = Cloud(walk.plan, walk.enrolment)
        inboxes = cloud.relay({v: sent("shares", each, v) for v, each in walk.shares.items()})
        uploads = ask(lambda v, inbox: v.upload(inbox, walk.values), "inbox", inboxes, "upload")
        survivors = cloud.collect(add_uploads(walk.plan, [each]) for each in uploads.values())
        signed = ask(Vehicle.sign, "survivors", dict.fromkeys(uploads, survivors), "signature")
        confirmed = dict.fromkeys(signed, cloud.confirm(signed))
        total = cloud.open(ask(Vehicle.reveal, "confirmed", confirmed, "reveal"), decrypt)
        assert target in UNSIGNED_PAYLOADS or total.tolist() == [len(cloud.survivors)] * 4


def test_every_byte_of_a_stored_state_is_checked(walk):
    vehicle, state = walk.vehicles[0], walk.vehicles[0].state()
    for at in range(len(state)):
        for content in (flipped(state, at), state[:at]):
            with pytest.raises(InputError, match="damaged"):
                vehicle.restore(content)


def test_no_changed_byte_alters_a_list_of_revocations():
    authority = Authority.generate(1.8e9)
    first, *lines, last = authority.revocations([5], 1, 1.8e9).splitlines(keepends=True)
    der = base64.b64decode(b"".join(lines))
    for at in range(len(der)):
        pem = first + base64.encodebytes(flipped(der, at, 1)) + last
        with suppress(CertificateError):
            assert Trust(authority.certificate, pem).revoked == {5}
