from contextlib import closing

import httpx
import numpy as np
import pytest

from wayside.errors import CheckError, InputError
from wayside.ledger.cid import CHUNK_BYTES, LINKS_PER_NODE, cid_of
from wayside.ledger.store import FolderStore, KuboStore


@pytest.fixture(params=["folder", "kubo"])
def store(request, tmp_path):
    if request.param == "folder":
        yield FolderStore(tmp_path)
    else:
        with closing(KuboStore(request.getfixturevalue("kubo"), timeout_s=60)) as opened:
            yield opened


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES])
def test_a_file_comes_back_by_its_address(store, size):
    data = np.random.default_rng(size).bytes(size)
    assert store.put(data) == store.put(data) == cid_of(data)
    assert store.get(cid_of(data)) == data


def test_a_missing_file_fails_the_check(store):
    with pytest.raises(CheckError, match="missing"):
        store.get(cid_of(b"never stored"))


def test_a_changed_file_fails_the_check(tmp_path):
    store = FolderStore(tmp_path)
    cid = store.put(b"weights")
    store.path(cid).write_bytes(b"weighTs")
    with pytest.raises(CheckError, match="changed"):
        store.get(cid)


def test_the_empty_file_has_its_well_known_address():
    assert str(cid_of(b"")) == "bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku"


@pytest.mark.parametrize("beyond", [0, 1])
def test_kubo_builds_the_same_tree_where_it_gains_a_level(kubo, beyond):
    data = np.random.default_rng(0).bytes(LINKS_PER_NODE * CHUNK_BYTES + beyond)
    params = {"cid-version": 1, "only-hash": True}
    answer = httpx.post(f"{kubo}/api/v0/add", params=params, files={"file": data}, timeout=60)
    assert answer.json()["Hash"] == str(cid_of(data))


def test_another_kind_of_server_is_bad_input(anvil):
    with closing(KuboStore(anvil, 5)) as store, pytest.raises(InputError, match="kubo's API"):
        store.put(b"weights")
