"""Damaged folders and nodes that talk nonsense give only Wayside's own errors."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.damage import damaged_bytes, damaged_json, holding, only_own_errors, share_of_examples
from tests.ledger import toy
from tests.ledger.deployed import KEYS, Deployed
from wayside.errors import CheckError, InputError
from wayside.ledger import contract, embedded, node
from wayside.ledger.chain import Log, Message
from wayside.ledger.cid import cid_of
from wayside.ledger.founding import RunFacts
from wayside.ledger.history import Locator
from wayside.ledger.keys import Keyring, Signer, keyring_path
from wayside.ledger.overview import show
from wayside.ledger.recorder import Recorder
from wayside.ledger.records import MAX_VEHICLES, Record, Terms
from wayside.ledger.remote import NodeError
from wayside.ledger.settings import MAX_SEATS, LedgerSettings
from wayside.ledger.store import KuboStore
from wayside.ledger.verification import verify

HASH, ACCOUNT = "0x" + "ab" * 32, "0x" + "cd" * 20
MINED = {"transactionHash": HASH, "blockNumber": "0x1"}
RESULTS = {
    "eth_call": HASH,
    "eth_getBalance": hex(10**20),
    "eth_getLogs": [{"topics": [HASH], "data": "0x", **MINED}],
    "eth_getTransactionByHash": {"from": ACCOUNT, "to": None, "input": "0x00", "value": "0x0"},
    "eth_getTransactionReceipt": {"status": "0x1", "gasUsed": "0x5", "contractAddress": None}
    | MINED,
}
FAILURE = {"error": {"code": 3, "message": "execution reverted", "data": "0x00"}}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return toy.run(LedgerSettings(), tmp_path_factory.mktemp("run"), rounds=1, vehicles=2)


@pytest.fixture(scope="module")
def mock():
    """A node on loopback that answers with `mock.reply(request)`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def do_POST(self):
            status, body = server.reply(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@share_of_examples(0.2)
@given(st.data())
def test_a_damaged_folder_fails_or_says_the_same(out, data):
    name = data.draw(st.sampled_from(["ledger/ledger.json", "summary.json", "ledger/chain.sqlite"]))
    damaged = damaged_json if name.endswith("json") else damaged_bytes
    head = json.loads((out / "summary.json").read_bytes())["ledger"]["head"]
    with holding(out / name, data.draw(damaged((out / name).read_bytes()))), only_own_errors():
        assert verify(out).head == head


@given(st.data())
def test_a_damaged_document_or_key_is_refused(out, data):
    run = Terms.read(out / "ledger/terms.json").run
    (key := out.parent / "key.hex").write_text("5a" * 32)
    readers = {
        out / "ledger/ledger.json": Locator.read,
        out / "ledger/terms.json": lambda file: Terms.read(file).charter(cid_of(b"")).message,
        out / "ledger/rounds/0001.json": lambda file: Record.read(file).encode(),
        keyring_path(run): lambda file: Keyring.read(run, file),
        key: Signer.read,
    }
    file = data.draw(st.sampled_from(list(readers)))
    damaged = damaged_bytes if file == key else damaged_json
    with holding(file, data.draw(damaged(file.read_bytes()))), only_own_errors():
        readers[file](file)


@given(st.sampled_from(list(contract._EVENT_NAMES)), damaged_bytes(bytes(11 * 32)))
def test_a_strange_contracts_events_and_refusals(topic, data):
    assert "no reason given" in str(contract.RefusedError("commit", b"\x01" + data))
    with only_own_errors():
        for commit in contract.Events([Log(topic, data, b"", 1)]).commits:
            assert str(commit.entry.cid).isalnum()


@share_of_examples(0.5)
@given(st.data())
def test_a_node_that_talks_nonsense(mock, data):
    def good(method):
        return {"result": RESULTS.get(method, "0x1")}

    wrong = data.draw(st.sampled_from([*RESULTS, "eth_estimateGas", "eth_gasPrice", "eth_chainId"]))
    answer = json.dumps(data.draw(st.sampled_from([good(wrong), FAILURE]))).encode()
    nonsense = data.draw(damaged_json(answer))

    def reply(request):
        method = json.loads(request)["method"]
        return 200, nonsense if method == wrong else json.dumps(good(method)).encode()

    mock.reply, message = reply, Message(ACCOUNT, b"")
    with closing(node.NodeChain(mock.url, 0.2)) as chain, only_own_errors():
        chain.call(message), chain.logs(ACCOUNT, 0), chain.sent(b"")
        chain.send(KEYS.authority, message)


@share_of_examples(0.2)
@given(st.sampled_from([200, 301, 404, 500]), damaged_bytes(b"weights"))
def test_an_ipfs_node_cannot_pass_off_another_model(mock, status, content):
    mock.reply = lambda _: (status, content)
    with closing(KuboStore(mock.url, 20)) as store:
        with only_own_errors():
            assert store.get(cid_of(b"weights")) == b"weights"
        with pytest.raises(NodeError):
            store.put(b"weights")


@pytest.mark.parametrize("text", ["00" * 32, "ff" * 32, "5a" * 31])
def test_a_number_that_is_no_key_is_refused(tmp_path, text):
    (tmp_path / "key").write_text(text)
    with pytest.raises(InputError, match="one private key"):
        Signer.read(tmp_path / "key")


def test_a_nodes_reply_and_its_height_are_bounded(mock, monkeypatch):
    mock.reply = lambda _: (200, b'{"result": "0xffffffffffffffff"}')
    with closing(node.NodeChain(mock.url, 20)) as chain, pytest.raises(NodeError, match="blocks"):
        chain.logs(ACCOUNT, 0)
    monkeypatch.setattr(node, "MAX_REPLY_BYTES", 10)
    with closing(node.NodeChain(mock.url, 20)) as chain, pytest.raises(NodeError, match="10 bytes"):
        chain.logs(ACCOUNT, 0)


@pytest.mark.parametrize("name", ["ledger/terms.json", "summary.json", "model.safetensors"])
def test_a_huge_file_is_refused_unread(out, tmp_path, name):
    with (shutil.copytree(out, tmp_path / "copy") / name).open("ab") as file:
        file.truncate(2**31)
    with pytest.raises(CheckError, match="over the limit"):
        verify(tmp_path / "copy")


def test_a_chain_that_never_ends_is_refused(out, tmp_path, capped_wayside):
    copy = shutil.copytree(out, tmp_path / "copy")
    with closing(sqlite3.connect(copy / "ledger/chain.sqlite")) as database:
        database.executescript(
            "DROP TABLE blocks; CREATE VIEW blocks(number, hash, block) AS WITH RECURSIVE "
            "n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i, '', zeroblob(9999) FROM n"
        )
    refused = capped_wayside("ledger", "verify", copy)
    assert (refused.status, "round 0: block 0" in refused.err) == (1, True)


def test_the_largest_committee_needs_under_half_the_gas_allowed(tmp_path):
    with closing(embedded.EmbeddedChain(tmp_path / "db", KEYS.authority.address)) as chain:
        deployed = Deployed(chain, KEYS.authority, seats=MAX_SEATS)
        assert max(deployed.task.deployment.gas, deployed.play().gas) < embedded.MAX_GAS / 2


def test_a_fleet_too_large_to_check_is_not_recorded(tmp_path):
    with pytest.raises(InputError, match="100,000 vehicles"):
        Recorder(LedgerSettings(), tmp_path, RunFacts(b"", MAX_VEHICLES + 1, 3, 1))
    assert not list(tmp_path.iterdir())


def test_signed_text_stays_text(tmp_path, wayside):
    facts = RunFacts(b"model", 1, 1, 0, acceptance="ε\x1b[2J\nQuorum 9")
    with Recorder(LedgerSettings(), tmp_path, facts):
        assert show(tmp_path)["acceptance"] == facts.acceptance
    assert "ε\\x1b[2J\\nQuorum 9\n" in wayside("ledger", "show", tmp_path).out


@share_of_examples(0.1)
@given(st.data())
def test_a_damaged_note_of_an_unfinished_run_is_named(out, data):
    file = out.parent / "work" / data.draw(st.sampled_from(["start.json", "rounds/0002.json"]))
    facts = RunFacts(toy.FIRST, 2, 4, 1, epsilon_limit=0.25)
    damage = holding(file, data.draw(damaged_json(file.read_bytes())))
    with damage, only_own_errors():
        Recorder(LedgerSettings(), out.parent / "work", facts, 1).close()
