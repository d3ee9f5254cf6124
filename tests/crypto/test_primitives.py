import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wayside.crypto import graph, shamir
from wayside.crypto.errors import OutOfRangeError, ProtocolError
from wayside.crypto.fixed_point import FixedPoint
from wayside.crypto.plan import survivors_needed
from wayside.crypto.randomness import Randomness, expand
from wayside.crypto.wire import Kind, pack, unpack
from wayside.errors import InputError

DIGEST = bytes(range(32))


def test_the_key_stream_is_aes_256_and_never_restarts():
    blocks = expand(bytes(32), np.empty(1 << 20, np.uint8)).reshape(-1, 16)
    assert blocks[0].tobytes().hex() == "dc95c078a2408989ad48a21492842087"  # zero key, zero block
    assert len({block.tobytes() for block in blocks}) == len(blocks)


def test_only_the_named_source_repeats():
    def draw(source):
        return source.words(4, np.uint64).tolist()

    secure, seeded = Randomness(), Randomness.repeatable(1)
    assert draw(copy.deepcopy(secure)) != draw(secure) != draw(secure)
    assert draw(Randomness.repeatable(1)) == draw(seeded) != draw(seeded)


def test_poisson_batches_have_binomial_sizes():
    rng = Randomness.repeatable(0)
    sizes = [len(rng.poisson_sample(1000, 0.07)) for _ in range(3000)]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(70, 0.01), pytest.approx(65.1, 0.1))
    assert [len(rng.poisson_sample(9, rate)) for rate in (0, 1)] == [0, 9]
    assert len(rng.poisson_sample(0, 0.5)) == 0


@given(st.floats(1e-9, 1e9), st.integers(1, 4096), st.integers(1, 10**7), st.floats(0, 1e4))
def test_an_encoding_holds_its_cohorts_largest_sum(clip, cohort, length, noise):
    grid = FixedPoint.sized(length, clip=clip, cohort=cohort, noise_reach=noise * clip)
    assert (clip + noise * clip) / grid.step < grid.limit
    assert cohort * grid.limit < 2 ** (grid.bits - 1)
    assert grid.step * length**0.5 <= 0.005 * clip


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=20))
def test_encoding_errs_by_at_most_half_a_step(values):
    grid = FixedPoint.sized(len(values), clip=1, cohort=600)
    assert np.abs(grid.decode(grid.encode(values)) - values).max() <= grid.step / 2


def test_an_encoding_never_clips():
    with pytest.raises(OutOfRangeError):
        FixedPoint.sized(2, clip=1).encode([0, 1.001])
    with pytest.raises(InputError, match="more than 62 bits"):
        FixedPoint.sized(10**6, clip=1, cohort=600, bound=1e15)


@given(st.integers(1, 200), st.data())
def test_any_enough_shares_give_the_secret(holders, data):
    threshold, secret = data.draw(st.integers(1, holders)), shamir.new_secret()
    shares = shamir.split(secret, holders, threshold)
    chosen = data.draw(st.permutations(range(holders)))[:threshold]
    assert shamir.combine({place: shares[place] for place in chosen}) == secret
    if threshold > 1:
        assert shamir.combine({place: shares[place] for place in chosen[1:]}) != secret


def test_too_few_shares_look_uniform():
    shares = shamir.split(bytes(40_000), 5, 3)
    first, second = (np.frombuffer(share, "<u2") // 4096 for share in shares[:2])
    assert stats.chisquare(np.bincount(first * 16 + second)).pvalue > 1e-9


@pytest.mark.parametrize(("size", "needed"), [(2, 3), (4, 3), (10, 7), (11, 8), (50, 35), (90, 63)])
def test_the_default_threshold(size, needed):
    assert survivors_needed(size) == needed


@pytest.mark.parametrize("size", [17, 50, 100, 600, 4096])
def test_the_degree_meets_its_bounds_by_scipys_count(size):
    threshold, colluders = survivors_needed(size), -(-size // 5)
    degree, needed = graph.parameters(size, threshold, 0)
    exposed = size * stats.hypergeom.sf(needed - 1, size - 1, colluders, degree)
    cut = size**2 / 2 * stats.hypergeom.pmf(degree, size, size - threshold + colluders, degree)
    assert degree < min(size - 1, 200)
    assert exposed + cut < 2**-40
    assert size * stats.hypergeom.cdf(needed - 1, size - 1, threshold, degree) < 2**-30


@given(st.sets(st.integers(0, 49), min_size=1, max_size=8), st.binary(max_size=4))
def test_connects_agrees_with_a_search(vehicles, seed):
    links = graph.Graph(range(50), seed, 35, 0)
    for a, b in itertools.combinations(vehicles, 2):
        assert (a in links.holders(b)) == (b in links.holders(a))
    reached = {min(vehicles)}
    for _ in vehicles:
        reached = {peer for each in reached for peer in links.holders(each)} & vehicles
    assert links.connects(vehicles) == (reached == vehicles)


@given(st.dictionaries(st.integers(-2, 2**31 - 1), st.binary()), st.data())
def test_a_message_reads_back_whole_or_not_at_all(parts, data):
    message = pack(Kind.INBOX, DIGEST, parts)
    assert unpack(Kind.INBOX, DIGEST, message) == parts
    cut = message[: data.draw(st.integers(0, len(message) - 1))]
    huge_count = message[:34] + b"\xff" * 4 + message[38:]
    for damaged in (cut, message + b"x", b"\x02" + message[1:], huge_count):
        with pytest.raises(ProtocolError):
            unpack(Kind.INBOX, DIGEST, damaged)
