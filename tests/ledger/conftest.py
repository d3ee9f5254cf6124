import os
import re
import secrets
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from wayside.ledger.embedded import EmbeddedChain
from wayside.ledger.keys import Signer
from wayside.ledger.node import NodeChain
from wayside.ledger.settings import LedgerSettings


def tool(name):
    path = Path(__file__).parents[2] / ".tools" / "bin" / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {name}: run .ci/ledger-tools")
    return path


@contextmanager
def serving(command, announcement, log, env=None):
    """Start a server on a free loopback port, and yield the URL that it announces."""
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, env=env) as server:
        try:
            deadline = time.monotonic() + 60
            while not (port := re.search(announcement, log.read_text())):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port[1]}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anvil")
    command = [tool("anvil"), "--host", "127.0.0.1", "--port", "0", "--cache-path", folder]
    with serving(command, r"Listening on 127\.0\.0\.1:(\d+)\n", folder / "log") as url:
        yield url


@pytest.fixture(scope="session")
def kubo(tmp_path_factory):
    folder, ipfs = tmp_path_factory.mktemp("kubo"), tool("ipfs")
    env = {**os.environ, "IPFS_PATH": str(folder / "repo"), "IPFS_TELEMETRY": "off"}
    for step in ("init --profile test", "config --json AutoConf.Enabled false"):
        subprocess.run([ipfs, *step.split()], env=env, check=True, capture_output=True)
    ready = r"(?s)API server listening on /ip4/127\.0\.0\.1/tcp/(\d+).*Daemon is ready"
    with serving([ipfs, "daemon", "--offline"], ready, folder / "log", env) as url:
        yield url


@pytest.fixture(scope="module", params=["embedded", "anvil"])
def node(request):
    """The URL of the node under test, or None for the embedded chain."""
    return request.getfixturevalue("anvil") if request.param == "anvil" else None


@pytest.fixture(scope="module")
def key_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("key") / "authority.hex"
    file.write_text(secrets.token_hex(32))
    return file


@pytest.fixture(scope="module")
def authority(key_file):
    return Signer.read(key_file)


@pytest.fixture(scope="module")
def chain(node, authority, tmp_path_factory):
    if node is None:
        opened = EmbeddedChain(tmp_path_factory.mktemp("chain") / "db", fund=authority.address)
    else:
        opened = NodeChain(node, timeout_s=30)
        opened.request("anvil_setBalance", authority.address, hex(10**24))
    with closing(opened):
        yield opened


@pytest.fixture(scope="module")
def settings(node, key_file, chain):
    return LedgerSettings(node=node, key_file=key_file if node else None, pool_wei=1_000_003)
