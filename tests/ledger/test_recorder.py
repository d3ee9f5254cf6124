import pytest

from tests.ledger import toy
from wayside.config import override
from wayside.errors import CheckError, InputError
from wayside.ledger.founding import RunFacts
from wayside.ledger.overview import show
from wayside.ledger.payments import claim
from wayside.ledger.recorder import Credit, Recorder
from wayside.ledger.settings import LedgerSettings
from wayside.ledger.verification import verify

FACTS = RunFacts(toy.FIRST, vehicles=3, rsus=4, rounds=2)


@pytest.mark.parametrize(
    ("fault", "leaders"),
    [({}, [0, 1, 2, 3, 0]), ({"down": [1]}, [0, 2, 2, 3, 0]), ({"lying": [3]}, [0, 1, 2, 0, 0])],
)
def test_leaders_rotate_and_pass_over_an_rsu_that_is_down_or_lies(
    settings, node, tmp_path, fault, leaders
):
    out = toy.run(override(settings, fault), tmp_path, rounds=4)
    assert verify(out, node=node).rounds == 4
    found = show(out, node=node)
    assert [entry["leader"] for entry in found["entries"][1:]] == leaders
    idle = [rsu["rsu"] for rsu in found["rsus"] if not rsu["signed"]]
    assert idle == [*fault.get("down", []), *fault.get("lying", [])]


@pytest.mark.parametrize(
    ("rsus", "fault", "message"),
    [
        (3, {"down": [0]}, "3 of the 3 RSUs. With 1 at fault, use 4"),
        (4, {"down": [0], "lying": [1]}, "3 of the 4 RSUs. With 2 at fault, use 7"),
        (4, {"lying": [4]}, "ledger.lying: the RSUs on the committee are 0 to 3"),
    ],
)
def test_faults_that_leave_no_quorum_are_refused_at_the_start(tmp_path, rsus, fault, message):
    with pytest.raises(InputError, match=message):
        Recorder(LedgerSettings(**fault), tmp_path, FACTS._replace(rsus=rsus))
    assert not list(tmp_path.iterdir())


def test_each_signer_but_the_leader_works_the_aggregate_out_again(settings, tmp_path):
    checks = []
    with Recorder(settings, tmp_path, FACTS._replace(rsus=7)) as recorder:
        recorder.seal(b"next", None, [], lambda: checks.append(1) or b"next")
        recorder.commit()
        assert len(recorder.task.events().commits[1].signers) == len(checks) + 1 == 5


def test_an_aggregate_that_the_uploads_do_not_give_is_never_recorded(settings, tmp_path):
    with Recorder(settings, tmp_path, FACTS) as recorder:
        with pytest.raises(CheckError, match="round 1: no 3 of the 4 RSUs"):
            recorder.seal(b"doctored", None, [], lambda: b"true")
        assert len(recorder.task.events().commits) == 1


def test_a_vehicle_refuses_a_model_that_is_not_the_newest_on_the_chain(settings, tmp_path):
    with Recorder(settings, tmp_path, FACTS) as recorder:
        recorder.check_model(toy.FIRST)
        recorder.seal(b"next", None, [], lambda: b"next")
        with pytest.raises(CheckError, match="round 1"):
            recorder.check_model(b"next")
        recorder.commit()
        recorder.check_model(b"next")
        with pytest.raises(CheckError, match="round 2"):
            recorder.check_model(toy.FIRST)


def test_a_vehicle_revoked_during_the_run_earns_no_more(settings, tmp_path):
    with Recorder(settings, tmp_path, FACTS) as recorder:
        for _ in range(2):
            recorder.seal(b"next", None, toy.everyone(0, 2, 4), lambda: b"next")
            recorder.commit()
            recorder.task.revoke(recorder.keys.authority, recorder.keys.vehicle(0).address)
        assert recorder.revoked() == {0}
        recorder.finish(b"next", None, lambda: b"next")
        vehicles = recorder.export(tmp_path / "out")["vehicles"]
    earned = sorted((each["earned_wei"], each["revoked"]) for each in vehicles)
    assert earned == [
        (0, False),
        (pytest.approx(250_000, abs=1), True),
        (pytest.approx(750_002, abs=1), False),
    ]


def test_rewards_follow_scores_and_claims_empty_the_pool(settings, node, chain, tmp_path):
    def scored(*_):
        verdicts = [(True, 0.03), (True, 0.01), (False, 0.5)]
        return [Credit(index, index, *verdict) for index, verdict in enumerate(verdicts)]

    out = toy.run(override(settings, {"pool_wei": 1200}), tmp_path, vehicles=4, contribute=scored)
    claims = claim(out, node=node)
    assert [each.amount_wei for each in claims] == [900, 300, 0, 0]
    found = show(out, node=node)
    assert [(rsu["uploads"], rsu["accepted"], rsu["reward_wei"]) for rsu in found["rsus"]] == [
        (3, 3, 900),
        (3, 3, 300),
        (3, 0, 0),
        (0, 0, 0),
    ]
    assert found["paid_wei"] == 1200
    assert verify(out, node=node).rounds == 3
    if node:
        assert [chain.balance_wei(each.pseudonym) for each in claims] == [900, 300, 0, 0]


def test_models_can_live_in_ipfs(settings, node, kubo, tmp_path):
    out = toy.run(override(settings, {"ipfs": kubo}), tmp_path, rounds=1)
    assert not (out / "ledger" / "models").exists()
    assert verify(out, node=node, ipfs=kubo).rounds == 1
    with pytest.raises(InputError, match="--ipfs"):
        verify(out, node=node)
