from fractions import Fraction
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import CheckError
from wayside.ledger.books import Books
from wayside.ledger.merkle import MerkleTree
from wayside.ledger.records import NO_GUARANTEE, Line, Terms, epsilon_millionths
from wayside.ledger.rewards import apportion, round_weights

FLEET = [f"0x{index:040x}" for index in range(1, 5)]


def books(pool_wei, rounds):
    limits = {"epsilon_limit_millionths": 0, "claim_s": 0, "acceptance": ""}
    parties = {"authority": FLEET[0], "validators": FLEET, "vehicles": FLEET}
    return Books(Terms(run="", rounds=rounds, pool_wei=pool_wei, **limits, **parties))


def line(vehicle, accepted=True, score=None, salt=""):
    return Line(vehicle=vehicle, salt=salt, accepted=accepted, score_billionths=score)


@given(st.integers(0, 2**127), st.lists(st.integers(0, 2**70), min_size=1).filter(any))
def test_shares_sum_to_the_amount_and_are_within_one_of_exact(amount, weights):
    shares = apportion(amount, weights)
    assert sum(shares) == amount
    for share, weight in zip(shares, weights, strict=True):
        assert abs(share - Fraction(amount * weight, sum(weights))) < 1


def test_weights_follow_scores_or_else_participation():
    accepted = [True, True, True, False]
    assert round_weights(accepted, [30, 10, -5, 99]) == [30, 10, 0, 0]
    assert round_weights(accepted, [None] * 4) == [1, 1, 1, 0]
    assert round_weights(accepted, [30, 10, 5, None]) == [30, 10, 5, 0]


verdicts = st.tuples(st.booleans(), st.none() | st.integers(-5, 100))
rounds = st.lists(st.dictionaries(st.sampled_from(FLEET), verdicts), max_size=6)


@given(st.integers(1, 10**20), rounds, st.integers(0, 3))
def test_a_run_gives_out_the_whole_pool_and_none_of_it_for_rejected_updates(pool, played, unplayed):
    state = books(pool, len(played) + unplayed)
    for each in played:
        lines = [line(vehicle, *verdict) for vehicle, verdict in each.items()]
        state, rewards = state.after(lines, closing=False)
        assert all(one.accepted for one, reward in zip(lines, rewards, strict=True) if reward)
    state, _ = state.after([line(vehicle) for vehicle in state.accounts], closing=True)
    accepted = {vehicle for each in played for vehicle, (counts, _) in each.items() if counts}
    earned = {vehicle: state.account(vehicle).earned_wei for vehicle in FLEET}
    assert sum(earned.values()) == state.allotted_wei == (pool if accepted else 0)
    assert accepted >= {vehicle for vehicle in FLEET if earned[vehicle]}


def test_an_empty_round_leaves_its_part_to_the_later_ones():
    state, _ = books(900, rounds=3).after([], closing=False)
    assert state.after([line(FLEET[0], score=2), line(FLEET[1], score=1)], False)[1] == (300, 150)


@pytest.mark.parametrize("vehicles", [[FLEET[0], FLEET[0]], ["0x" + "9" * 40]])
def test_a_vehicle_counts_once_and_only_if_enrolled(vehicles):
    with pytest.raises(CheckError, match="repeated, or from a vehicle that is not enrolled"):
        books(9, 1).after([line(vehicle) for vehicle in vehicles], closing=False)


def test_the_root_depends_on_the_salt():
    one, other = (books(9, 1).after([line(FLEET[0], salt=s)], False)[0] for s in ("01", "02"))
    assert one.tree.root != other.tree.root


@given(st.integers(1, 70))
def test_every_proof_leads_to_the_root(count):
    leaves = [sha256(bytes(index)).digest() for index in range(count)]
    tree = MerkleTree(leaves)
    for node in leaves:
        for sibling in tree.proof(node):
            node = sha256(b"".join(sorted([node, sibling]))).digest()
        assert node == tree.root


def test_epsilon_is_rounded_up():
    given_epsilons = (1.18, 1.1800001, 1e-9, 0.0, None, float("inf"))
    expected = [1_180_000, 1_180_001, 1, 0, NO_GUARANTEE, NO_GUARANTEE]
    assert [epsilon_millionths(each) for each in given_epsilons] == expected
