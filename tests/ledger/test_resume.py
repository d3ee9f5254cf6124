"""Kills and time-outs neither lose nor repeat a round, and never pay the pool in twice."""

import itertools
import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from tests.ledger import toy
from wayside.config import override
from wayside.errors import InputError
from wayside.ledger.embedded import EmbeddedChain
from wayside.ledger.history import open_history
from wayside.ledger.node import NodeChain
from wayside.ledger.remote import NodeError
from wayside.ledger.settings import LedgerSettings
from wayside.ledger.verification import verify

ROUNDS = 2
TRANSACTIONS = ROUNDS + 3  # with the deployment, the enrolment and the closing entry


class Killed(BaseException):
    pass


def assert_whole(out, node):
    assert verify(out, node=node).rounds == ROUNDS
    ledger = json.loads((out / "summary.json").read_text())["ledger"]
    assert [each["uploads"] for each in ledger["vehicles"]] == [ROUNDS] * 5
    assert sum(each["uploads"] for each in ledger["rsus"]) == 5 * ROUNDS
    assert sum(each["earned_wei"] for each in ledger["vehicles"]) == ledger["pool_wei"]


def sent_by(chain, authority):
    return int(chain.request("eth_getTransactionCount", authority.address, "latest"), 16)


def run_killed_after(writes, settings, folder):
    """Whether the run was killed before it ended. Files, transactions and checkpoints count."""
    left = itertools.count(writes, -1)

    def count():
        if next(left) == 1:
            raise Killed

    def counted(write):
        return lambda *arguments: (write(*arguments), count())[0]

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for owner, name in ((Path, "replace"), (EmbeddedChain, "send"), (NodeChain, "send")):
            patch.setattr(owner, name, counted(getattr(owner, name)))
        toy.run(settings, folder, ROUNDS, stored=count)
        return False
    return True


def test_a_kill_after_any_write(settings, node, chain, authority, tmp_path):
    for writes in itertools.count(1):
        folder, before = tmp_path / str(writes), sent_by(chain, authority) if node else 0
        if not run_killed_after(writes, settings, folder):
            break
        out = toy.run(settings, folder, ROUNDS)
        assert_whole(out, node)
        if node:
            assert sent_by(chain, authority) - before == TRANSACTIONS
        else:
            with open_history(out) as history:
                last = history.events.commits[-1].transaction
                assert history.task.chain.receipt(last).block == TRANSACTIONS
    assert writes > 20


def test_a_checkpoint_older_than_the_ledger_is_refused(tmp_path):
    toy.run(LedgerSettings(), tmp_path, ROUNDS)
    (tmp_path / "checkpoint").write_text("1")
    with pytest.raises(InputError, match="the ledger has 2 rounds and the checkpoint only 1"):
        toy.run(LedgerSettings(), tmp_path, ROUNDS)


def test_the_terms_cannot_change_on_resume(tmp_path):
    assert run_killed_after(12, LedgerSettings(), tmp_path)
    with pytest.raises(InputError, match="began with other settings"):
        toy.run(LedgerSettings(pool_wei=5), tmp_path, ROUNDS)


@contextmanager
def failing_link(node, at_transaction, delivered, for_good):
    """A relay to `node` that gives no answer to one transaction, or from then on."""
    transactions, dead, over = itertools.count(1), threading.Event(), threading.Event()

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            fails = b"sendRaw" in body and next(transactions) == at_transaction
            if not dead.is_set() and (delivered or not fails):
                answer = client.post(node, json=json.loads(body)).content
            if fails and for_good:
                dead.set()
            if dead.is_set():
                over.wait()
            elif not fails:
                self.send_response_only(200)
                self.end_headers()
                self.wfile.write(answer)

    with httpx.Client() as client, ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            over.set()
            server.shutdown()


@pytest.mark.parametrize("node", ["anvil"], indirect=True)
class TestNode:
    @pytest.mark.parametrize("at_transaction", [1, 3])
    @pytest.mark.parametrize("delivered", [True, False])
    def test_a_lost_answer_is_ridden_out(
        self, settings, node, chain, authority, tmp_path, at_transaction, delivered
    ):
        before = sent_by(chain, authority)
        with failing_link(node, at_transaction, delivered, for_good=False) as link:
            assert_whole(toy.run(override(settings, {"node": link}), tmp_path, ROUNDS), node)
        assert sent_by(chain, authority) - before == TRANSACTIONS

    @pytest.mark.parametrize(
        ("at_transaction", "delivered"), [(1, True), (1, False), (3, True), (3, False), (5, True)]
    )
    def test_a_time_out_stops_the_run_and_it_resumes(
        self, settings, node, chain, authority, tmp_path, at_transaction, delivered
    ):
        before = sent_by(chain, authority)
        with (
            failing_link(node, at_transaction, delivered, for_good=True) as link,
            pytest.raises(NodeError, match="gave no answer"),
        ):
            toy.run(override(settings, {"node": link, "timeout_s": 1.0}), tmp_path, ROUNDS)
        assert_whole(toy.run(settings, tmp_path, ROUNDS), node)
        assert sent_by(chain, authority) - before == TRANSACTIONS

    def test_a_deployment_still_waiting_to_be_mined_is_not_sent_again(
        self, settings, node, chain, authority, tmp_path
    ):
        before = sent_by(chain, authority)
        with closing(NodeChain(node, 30)) as miner:
            miner.request("evm_setAutomine", False)
            try:
                for message in ("did not mine a transaction", "sent earlier"):
                    with pytest.raises(NodeError, match=message):
                        toy.run(override(settings, {"timeout_s": 1.0}), tmp_path, ROUNDS)
            finally:
                miner.request("evm_mine")
                miner.request("evm_setAutomine", True)
        assert_whole(toy.run(settings, tmp_path, ROUNDS), node)
        assert sent_by(chain, authority) - before == TRANSACTIONS

    def test_an_account_without_funds_is_named(self, settings, tmp_path):
        (tmp_path / "poor.hex").write_text("0x" + "17" * 32 + "\r\n")
        with pytest.raises(InputError, match="holds 0 wei"):
            toy.run(override(settings, {"key_file": tmp_path / "poor.hex"}), tmp_path)
