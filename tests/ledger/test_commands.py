import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.ledger import toy
from wayside.config import load
from wayside.errors import CheckError, InputError
from wayside.ledger import contract, rewards
from wayside.ledger.keys import Keyring, keyring_path
from wayside.ledger.overview import show
from wayside.ledger.settings import LedgerSettings
from wayside.ledger.verification import verify

CLOSING = "the closing entry after round 3"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return toy.run(LedgerSettings(), tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def ledger(original):
    return show(original)


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def change_a_byte(path):
    data = path.read_bytes()
    path.write_bytes(flipped(data, len(data) // 2))


def sql(out, statement, *values):
    with closing(sqlite3.connect(out / "ledger" / "chain.sqlite")) as database, database:
        return database.execute(statement, values).fetchone()


def assert_fails(outcome, message):
    assert outcome.status == 1
    assert message in outcome.err


def test_verify_needs_no_secret_and_writes_nothing(wayside, out, ledger, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "a partner's machine"))
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    outcome = wayside("ledger", "verify", out)
    assert outcome.status == 0
    assert "3 rounds, epsilon 0.75" in outcome.out
    assert ledger["head"] in outcome.out
    assert "Pin" in outcome.err
    assert before == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert "--keys" in wayside("ledger", "claim", out).err


def test_no_key_is_in_the_result_folder(out, ledger):
    keys = Keyring.read(ledger["run"])
    signers = [keys.authority, *keys.validators(4), *map(keys.vehicle, range(5))]
    everything = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    for secret in (bytes.fromhex(keys.secret), *(signer.key.to_bytes() for signer in signers)):
        assert secret not in everything
        assert secret.hex().encode() not in everything
    assert keyring_path(ledger["run"]).stat().st_mode & 0o077 == 0
    assert "rsu" not in json.loads((out / "ledger/rounds/0001.json").read_text())["lines"][0]


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("ledger/ledger.json", "round 0"),
        ("ledger/terms.json", "round 0"),
        ("ledger/rounds/0002.json", "round 2"),
        ("ledger/rounds/0004.json", CLOSING),
        ("model.safetensors", CLOSING),
        *((number, f"round {number}") for number in range(4)),
    ],
)
@pytest.mark.parametrize("damage", [change_a_byte, lambda path: path.unlink()])
def test_a_changed_or_missing_file_is_named(wayside, out, ledger, file, place, damage):
    if isinstance(file, int):
        file = f"ledger/models/{ledger['entries'][file]['model']}.safetensors"
    damage(out / file)
    assert_fails(wayside("ledger", "verify", out), f"Failed: {place}: ")


@pytest.mark.parametrize(("number", "place"), [(0, 0), (1, 0), (2, 0), (3, 1), (5, 3), (6, 4)])
def test_a_changed_block_is_named(wayside, out, number, place):
    (block,) = sql(out, "SELECT block FROM blocks WHERE number = ?", number)
    sql(out, "UPDATE blocks SET block = ? WHERE number = ?", flipped(block, 480), number)
    assert_fails(wayside("ledger", "verify", out), f"round {place}: block {number} ")


def test_no_part_of_a_block_escapes_the_check(out):
    (block,) = sql(out, "SELECT block FROM blocks WHERE number = 3")
    for at in range(0, len(block), 47):
        sql(out, "UPDATE blocks SET block = ? WHERE number = 3", flipped(block, at))
        with pytest.raises(CheckError, match="round 1: block 3 "):
            verify(out)


def test_a_chain_cut_short_or_ruined_is_caught(wayside, out):
    sql(out, "DELETE FROM blocks WHERE number > 4")
    assert_fails(wayside("ledger", "verify", out), "round 3: the chain stops here")
    (out / "ledger" / "chain.sqlite").write_bytes(b"not a database" * 100)
    assert_fails(wayside("ledger", "verify", out), "round 0: block 0")


@pytest.mark.parametrize("change", [{"epsilon": 0.5}, {"epsilon": None}, {"rounds": 4}])
def test_a_flattering_summary_is_caught(wayside, out, change):
    summary = out / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | change))
    assert_fails(wayside("ledger", "verify", out), "does not give the chain's rounds and epsilon")


def test_pins_catch_a_history_written_anew(wayside, out, ledger, tmp_path):
    rewritten = toy.run(LedgerSettings(), tmp_path / "again")
    assert wayside("ledger", "verify", rewritten).status == 0
    for pin in (
        ["--validators", ", ".join(reversed(ledger["validators"]))],
        ["--head", ledger["head"]],
        ["--head", ledger["entries"][1]["hash"]],
    ):
        assert wayside("ledger", "verify", out, *pin).status == 0
        assert_fails(wayside("ledger", "verify", rewritten, *pin), "pinned")
    assert not {v["pseudonym"] for v in show(rewritten)["vehicles"]} & {
        v["pseudonym"] for v in ledger["vehicles"]
    }


def test_signed_rewards_that_break_the_rule_are_caught(tmp_path):
    def all_to_one(amount, weights):
        return rewards.apportion(amount, [1] + [0] * (len(weights) - 1))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wayside.ledger.books.apportion", all_to_one)
        out = toy.run(LedgerSettings(), tmp_path)
    with pytest.raises(CheckError, match=r"round 1: the rewards .* do not follow the rule"):
        verify(out)


def test_another_contract_is_caught(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(contract, "BYTECODE", flipped(contract.BYTECODE, len(contract.BYTECODE) - 3))
        out = toy.run(LedgerSettings(), tmp_path, rounds=1)
    with pytest.raises(CheckError, match=r"round 0: .* is not Wayside's contract"):
        verify(out)


def test_claim_revoke_and_show(wayside, out):
    account = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
    first = wayside("ledger", "claim", out, "--vehicle", 1, "--to", account, "--json")
    assert json.loads(first.out)[0]["amount_wei"] == pytest.approx(200_000_000, abs=3)
    assert_fails(wayside("ledger", "claim", out, "--vehicle", 1), "already claimed")
    assert wayside("ledger", "revoke", out, "--vehicle", 2).status == 0
    assert_fails(wayside("ledger", "claim", out, "--vehicle", 2), "revoked")
    assert_fails(wayside("ledger", "reclaim", out), "too early")
    rest = json.loads(wayside("ledger", "claim", out, "--json").out)
    assert [each["outcome"] for each in rest] == [
        "paid",
        "already claimed",
        "revoked",
        *["paid"] * 2,
    ]
    shown = json.loads(wayside("ledger", "show", out, "--json").out)
    assert shown["paid_wei"] == pytest.approx(800_000_000, abs=3)
    text = wayside("ledger", "show", out, "--rounds").out
    assert all(each["pseudonym"] in text for each in shown["vehicles"])
    assert all(each["model"] in text for each in shown["entries"])
    assert wayside("ledger", "verify", out).status == 0


def test_an_owner_claims_with_one_vehicles_key_alone(wayside, out, monkeypatch, tmp_path):
    exporting = "ledger", "key", out, "--vehicle", 3, "--out", "van.hex"
    assert "outside it" in wayside(*exporting[:-1], out / "van.hex").err
    assert wayside(*exporting).status == 0
    assert "exists" in wayside(*exporting).err
    assert (tmp_path / "van.hex").stat().st_mode & 0o077 == 0
    pseudonym = Keyring.read(show(out)["run"]).vehicle(3).address
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "a partner's machine"))
    claiming = "ledger", "claim", out, "--vehicle-key", "van.hex"
    assert wayside(*claiming).status == 0
    paid = {each["pseudonym"]: each["paid_wei"] for each in show(out)["vehicles"]}
    assert paid[pseudonym] == sum(paid.values()) == pytest.approx(200_000_000, abs=3)
    assert_fails(wayside(*claiming), "already claimed")
    (tmp_path / "van.hex").write_text("5a" * 32)
    assert "no vehicle" in wayside(*claiming).err


def test_after_the_deadline_the_rest_goes_back(wayside, out, monkeypatch):
    monkeypatch.setattr("wayside.ledger.embedded.time.time", lambda: 2**33)
    assert "1,000,000,000 wei" in wayside("ledger", "reclaim", out).out
    assert_fails(wayside("ledger", "claim", out), "took back the rest")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify", "."], "no ledger here"),
        (["verify", "copy", "--head", "abc"], "64 hex digits"),
        (["verify", "copy", "--validators", "0x12"], "40 hex digits"),
        (["claim", "copy", "--vehicle", "5"], "0 to 4"),
        (["claim", "copy", "--to", "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAee"], "checksum"),
        (["claim", "copy", "--to", "0x" + "0" * 40], "not all zero"),
        (["claim", "copy", "--keys", "copy/summary.json"], "not a ledger's key file"),
    ],
)
def test_bad_input_exits_with_2(wayside, out, arguments, message):
    outcome = wayside("ledger", *arguments)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"node": "http://node.invalid"}, "node needs key_file"),
        ({"node": "node.invalid"}, "should give a URL"),
        ({"ipfs": "http://node.invalid/token"}, "env:NAME"),
        ({"ipfs": "http://user:token@node.invalid"}, "env:NAME"),
        ({"ipfs": "http://user:token@[::1"}, "should give a URL"),
        ({"ipfs": "http://127.0.0.1:port"}, "should give a URL"),
        ({"pool_wei": 0}, "greater than or equal to 1"),
    ],
)
def test_bad_settings_are_refused_without_repeating_a_token(overrides, message):
    with pytest.raises(InputError, match=message) as caught:
        load(LedgerSettings, None, overrides)
    assert "token@" not in str(caught.value)
    assert "/token" not in str(caught.value)


def test_a_summary_with_other_rewards_is_caught(wayside, out):
    summary = json.loads((out / "summary.json").read_text())
    summary["ledger"]["vehicles"][0]["earned_wei"] += 1
    (out / "summary.json").write_text(json.dumps(summary))
    assert_fails(wayside("ledger", "verify", out), "does not give the chain's rewards")
