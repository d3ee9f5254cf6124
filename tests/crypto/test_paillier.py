import math

import numpy as np
import phe
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayside.crypto import paillier
from wayside.crypto.errors import OutOfRangeError, ProtocolError, TooFewError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.keyholder import KeyHolder
from wayside.crypto.masking import Masks
from wayside.crypto.packing import PaillierRing
from wayside.crypto.wire import PAYLOAD, Kind, pack, unpack
from wayside.errors import InputError


@pytest.fixture(scope="module")
def key():
    return paillier.generate(2048)


@pytest.fixture
def request_of(key, start_walk):
    """A walk to its end, and the request that the cloud then sends to the key holder."""
    walk, requests = start_walk(key.public), []

    def decrypt(plan, request):
        requests.append(request)
        return KeyHolder(key, walk.enrolment).decrypt(plan, request)

    assert walk.cloud.open(walk.reveal(range(4)), decrypt).tolist() == [4] * 4
    return walk, requests[0]


@settings(max_examples=10)
@given(st.integers(-(2**2040), 2**2040), st.integers(0, 2**2040))
def test_phe_reads_ours_and_we_read_its(key, a, b):
    n = key.public.modulus
    their_public = phe.PaillierPublicKey(n)
    [ours], theirs = key.public.encrypt([a]), their_public.raw_encrypt(b)
    assert phe.PaillierPrivateKey(their_public, key.p, key.q).raw_decrypt(int(ours)) == a % n
    assert key.decrypt([theirs, ours * theirs % n**2]) == [b, (a + b) % n]


def test_a_key_made_by_phe_works_too():
    public, private = phe.generate_paillier_keypair(n_length=2048)
    key = paillier.PrivateKey.of(private.p, private.q)
    assert private.raw_decrypt(int(key.public.encrypt([41])[0])) == 41
    assert key.decrypt([public.raw_encrypt(42)]) == [42]


@pytest.mark.parametrize("window", [3, 5])
def test_the_tables_raise_the_base_to_a_half_length_exponent(key, window, monkeypatch):
    rows = math.ceil(1024 / 4 / window)
    words = np.random.default_rng(0).integers(2**16, size=(4, rows), dtype=np.uint16)
    monkeypatch.setattr(paillier.secrets, "token_bytes", lambda size: words.tobytes()[:size])
    exponent = sum(
        (int(word) >> (16 - window + i) & 1) << ((row * window + i) * 4 + column)
        for (column, row), word in np.ndenumerate(words[::-1])
        for i in range(window)
    )
    n = key.public.modulus
    expected = (1 + 9 * n) * pow(key.public.base, exponent, n * n) % (n * n)
    assert paillier._Table(key.public, window).encrypt(9) == expected


def test_encryption_is_randomised(key):
    assert len(set(key.public.encrypt([0, 0, 0]))) == 3


def test_key_sizes():
    key = paillier.generate()
    assert key.public.modulus.bit_length() == 3072
    assert (key.p % 4, key.q % 4, math.gcd(key.p - 1, key.q - 1)) == (3, 3, 2)
    assert str(key.p) not in repr(key)
    ring = PaillierRing(FixedPoint.sized(25_810, clip=1, cohort=50), key.public)
    assert ring.payload_bytes <= 9 * 25_810
    with pytest.raises(InputError, match="2048"):
        paillier.generate(1024)
    with pytest.raises(InputError, match="2048"):
        paillier.PublicKey.of(2**2047 - 1)


def test_zero_is_not_decrypted(key):
    with pytest.raises(ProtocolError):
        key.decrypt([0])


def test_the_key_alone_does_not_read_an_upload(key, start_walk):
    walk = start_walk(key.public, length=63 * 3)
    ring = PaillierRing(walk.plan.grid, key.public)
    payload = unpack(Kind.UPLOAD, walk.plan.digest, walk.upload([0])[0])[PAYLOAD]
    with pytest.raises(OutOfRangeError):
        ring.unmask(ring.decrypt(key, payload), Masks())


def test_the_key_holder_opens_one_sum_a_round_even_after_a_restart(key, request_of):
    walk, request = request_of
    stored = []
    first = KeyHolder(key, walk.enrolment, store=stored.append)
    answer = first.decrypt(walk.plan, request)
    parts = unpack(Kind.DECRYPT, walk.plan.digest, request)
    another = pack(Kind.DECRYPT, walk.plan.digest, parts | {PAYLOAD: parts[PAYLOAD][::-1]})
    for holder in (first, KeyHolder(key, walk.enrolment, state=stored[-1])):
        assert holder.decrypt(walk.plan, request) == answer
        with pytest.raises(ProtocolError, match="already opened"):
            holder.decrypt(walk.plan, another)


def test_the_key_holder_wants_enough_true_signatures(key, request_of):
    walk, request = request_of
    parts = unpack(Kind.DECRYPT, walk.plan.digest, request)
    few = pack(Kind.DECRYPT, walk.plan.digest, {k: part for k, part in parts.items() if k < 2})
    padded = pack(Kind.DECRYPT, walk.plan.digest, parts | {4: parts[0]})
    with pytest.raises(TooFewError):
        KeyHolder(key, walk.enrolment).decrypt(walk.plan, few)
    with pytest.raises(TooFewError):
        KeyHolder(key, walk.enrolment, minimum=5).decrypt(walk.plan, request)
    with pytest.raises(ProtocolError, match="Vehicle 4 did not sign"):
        KeyHolder(key, walk.enrolment).decrypt(walk.plan, padded)
