import secrets
from hashlib import sha256
from importlib.resources import files
from types import SimpleNamespace

import pytest
import vyper
from eth_account import Account
from eth_account.messages import encode_typed_data

from tests.ledger.deployed import KEYS, POOL_WEI, Deployed, refused
from wayside.ledger.chain import from_hex
from wayside.ledger.contract import BYTECODE, Entitlement, Refusal, Task
from wayside.ledger.merkle import MerkleTree

STRANGER = KEYS.vehicle(999)


@pytest.fixture
def deployed(chain, authority):
    return Deployed(chain, authority)


def new_account():
    return "0x" + secrets.token_hex(20)


def test_the_shipped_bytecode_and_refusals_are_those_of_the_source():
    source = (files("wayside.ledger") / "task.vy").read_text()
    assert from_hex(vyper.compile_code(source)["bytecode"]) == BYTECODE
    assert source.split("flag Refusal:")[1].split("\n\n")[0].split() == [r.name for r in Refusal]


def test_a_wallet_would_give_the_same_signature(deployed):
    _, entry = deployed.draft()
    kinds = {int: "uint256", bytes: "bytes32", bool: "bool"}
    fields = [{"name": name, "type": kinds[type(value)]} for name, value in entry._asdict().items()]
    domain = {
        "name": "Wayside",
        "chainId": deployed.chain.chain_id,
        "verifyingContract": deployed.task.address,
    }
    message = encode_typed_data(domain, {"Entry": fields}, entry._asdict())
    signed = Account.sign_message(message, STRANGER.key.to_bytes())
    assert STRANGER.sign(deployed.task.hash(entry)) == (signed.v - 27, signed.r, signed.s)
    assert Account.from_key(STRANGER.key.to_bytes()).address.lower() == STRANGER.address


def test_a_quorum_moves_the_head_and_is_logged(deployed):
    _, entry = deployed.draft()
    deployed.commit(entry, deployed.seats(entry, [0, 2, 3]))
    assert deployed.task.head() == deployed.task.hash(entry)
    assert deployed.task.events().commits[1][:2] == (entry, [0, 2, 3])


@pytest.mark.parametrize(("seats", "needed"), [(1, 1), (3, 3), (4, 3), (6, 5), (7, 5)])
def test_too_few_signers_are_refused(chain, authority, seats, needed):
    deployed = Deployed(chain, authority, seats)
    _, entry = deployed.draft()
    with refused(Refusal.TOO_FEW_SIGNERS):
        deployed.commit(entry, deployed.seats(entry, range(needed - 1)))
    deployed.commit(entry, deployed.seats(entry, range(needed)))


def test_a_repeated_signer_a_stranger_and_a_shortened_committee_are_refused(deployed):
    _, entry = deployed.draft()
    first, second, third, fourth = deployed.seats(entry, [0, 1])
    stranger = STRANGER.sign_compact(deployed.task.hash(entry))
    for seats in (
        [first, second, second, fourth],
        [first, second, third, fourth, first, second, first],
        [first, second, stranger, fourth],
        [first, second, (0, 1), fourth],
        [first, second],
        [],
    ):
        with refused(Refusal.WRONG_SIGNERS):
            deployed.commit(entry, seats)


def test_a_validator_cannot_hold_two_seats(deployed):
    twice = [deployed.validators[0].address] * 2
    with refused(Refusal.VALIDATORS_MUST_ASCEND):
        Task.deploy(deployed.chain, deployed.authority, deployed.charter._replace(validators=twice))


def test_signatures_hold_for_one_chain_contract_and_entry(deployed):
    _, entry = deployed.draft()
    other_chain = Task(SimpleNamespace(chain_id=1), deployed.task.deployment)
    other_contract = Task.deploy(deployed.chain, deployed.authority, deployed.charter)
    for seats in (
        deployed.seats(entry, task=other_chain),
        deployed.seats(entry, task=other_contract),
        deployed.seats(entry._replace(round=2)),
        deployed.seats(entry._replace(model=bytes(32))),
    ):
        with refused(Refusal.WRONG_SIGNERS):
            deployed.commit(entry, seats)


def test_a_replayed_or_skipped_round_is_refused(deployed):
    start, (_, entry) = deployed.last, deployed.draft()
    with refused(Refusal.NOT_THE_NEXT_ROUND):
        deployed.commit(entry._replace(round=2))
    deployed.commit(entry)
    with refused(Refusal.NOT_THE_HEAD):
        deployed.task.commit(deployed.authority, start, entry, deployed.seats(entry))
    with refused(Refusal.NOT_THE_HEAD):
        deployed.commit(entry)
    with refused(Refusal.NOT_THE_NEXT_ROUND):
        deployed.commit(entry._replace(previous=deployed.task.head()))


def test_nothing_follows_the_closing_entry(deployed):
    deployed.commit(deployed.draft()[1]._replace(closing=True))
    with refused(Refusal.NOT_THE_NEXT_ROUND):
        deployed.commit(deployed.draft()[1]._replace(round=2))


def test_epsilon_and_rewards_neither_fall_nor_pass_their_limits(deployed):
    deployed.play()
    _, entry = deployed.draft()
    for epsilon in (999, 2_000_001):
        with refused(Refusal.EPSILON_OUT_OF_RANGE):
            deployed.commit(entry._replace(epsilon=epsilon))
    for allotted in (deployed.last.allotted - 1, POOL_WEI + 1):
        with refused(Refusal.REWARDS_OUT_OF_RANGE):
            deployed.commit(entry._replace(allotted=allotted))


def test_a_claim_pays_once_and_later_only_what_is_new(deployed):
    vehicle, account = deployed.vehicles[2], new_account()
    for rounds in (1, 2):
        deployed.play()
        deployed.claim(vehicle, to=account)
        assert deployed.chain.balance_wei(account) in (rounds * 50_000, rounds * 50_000 + 1)
        with refused(Refusal.ALREADY_CLAIMED):
            deployed.claim(vehicle, to=account)


def test_a_wrong_amount_or_another_vehicles_proof_is_refused(deployed):
    deployed.play()
    vehicle, other = deployed.vehicles[:2]
    due, others = (deployed.books.entitlement(each.address) for each in (vehicle, other))
    for wrong in (
        due._replace(earned_wei=due.earned_wei + 1),
        due._replace(earned_wei=due.earned_wei - 1),
        others._replace(roster_proof=due.roster_proof),
    ):
        with refused(Refusal.WRONG_AMOUNT_OR_PROOF):
            deployed.claim(vehicle, wrong)


def test_a_revoked_vehicle_is_refused(deployed):
    deployed.play()
    deployed.task.revoke(deployed.authority, deployed.vehicles[0].address)
    with refused(Refusal.REVOKED):
        deployed.claim(deployed.vehicles[0])
    deployed.claim(deployed.vehicles[1])


def test_not_even_a_quorum_can_pay_a_vehicle_before_it_is_enrolled(deployed):
    word = int(STRANGER.address, 16).to_bytes(32)
    root = MerkleTree([sha256(word + (7).to_bytes(32) + bytes(32)).digest()]).root
    deployed.commit(deployed.draft()[1]._replace(root=root))
    due = Entitlement(7, bytes(32), [], [])
    with refused(Refusal.NOT_ENROLLED):
        deployed.claim(STRANGER, due)
    deployed.task.enrol(deployed.authority, sha256(word).digest())
    deployed.claim(STRANGER, due)


def test_only_the_trusted_party_enrols_revokes_and_reclaims(deployed, node):
    if node:
        deployed.chain.request("anvil_setBalance", STRANGER.address, hex(10**20))
    with refused(Refusal.NOT_THE_TRUSTED_PARTY):
        deployed.task.enrol(STRANGER, bytes(32))
    with refused(Refusal.NOT_THE_TRUSTED_PARTY):
        deployed.task.revoke(STRANGER, deployed.vehicles[0].address)
    with refused(Refusal.NOT_THE_TRUSTED_PARTY):
        deployed.task.reclaim(STRANGER)
    with refused(Refusal.TOO_EARLY):
        deployed.task.reclaim(deployed.authority)


def test_what_is_unclaimed_goes_back_after_the_deadline(chain, authority, node):
    deployed = Deployed(chain, authority, claim_s=0)
    if node:
        chain.request("evm_increaseTime", 5)
    deployed.play()
    deployed.claim(deployed.vehicles[0])
    deployed.task.reclaim(authority)
    assert deployed.task.events().paid_wei[authority.address] == POOL_WEI - 50_000
    assert chain.balance_wei(deployed.task.address) == 0


@pytest.mark.parametrize("seats", [4, 20])
def test_gas_is_within_budget_and_blind_to_the_fleets_size(chain, authority, seats):
    small, large = (Deployed(chain, authority, seats, vehicles) for vehicles in (10, 600))
    assert large.task.deployment.gas <= 723_000
    gas = small.play().gas, large.play().gas
    assert max(gas) <= 120_000
    assert gas[0] == pytest.approx(gas[1], abs=300)  # zero bytes in a hash are cheaper to send
