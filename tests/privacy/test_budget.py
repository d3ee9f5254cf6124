import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.privacy.budget import BudgetStore

TERMS = {"sigma": 2.0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "budget.sqlite"


@given(st.lists(st.dictionaries(st.sampled_from([0, 1, "1", "bus"]), st.integers(0, 6))))
def test_a_charge_is_granted_exactly_when_it_fits(rounds):
    totals = {}
    with BudgetStore(None, capacity=10, terms=TERMS) as budget:
        for costs in rounds:
            fits = [each for each, cost in costs.items() if totals.get(each, 0) + cost <= 10]
            totals |= {each: totals.get(each, 0) + costs[each] for each in fits}
            assert budget.charge(costs) == fits
        assert budget.spent() == totals


def test_a_numpy_integer_is_the_same_vehicle():
    with BudgetStore(None, capacity=1, terms=TERMS) as budget:
        assert budget.charge({np.int64(3): np.int64(1)}) == [3]
        assert budget.charge({3: 1}) == []


@pytest.mark.parametrize("cost", [-1, np.nan])
def test_nothing_refunds(cost):
    with BudgetStore(None, capacity=1, terms=TERMS) as budget:
        with pytest.raises(ValueError, match="not negative"):
            budget.charge({0: 1, 1: cost})
        assert budget.spent() == {}


def test_a_kill_never_refunds_what_was_released(path):
    code = (
        "import sys; from wayside.privacy.budget import BudgetStore\n"
        f"budget = BudgetStore(sys.argv[1], capacity=1e9, terms={TERMS})\n"
        "while budget.charge(dict.fromkeys(range(200), 1)): print(flush=True)"
    )
    released = 0
    for lines in (1, 4, 9):
        with subprocess.Popen([sys.executable, "-c", code, path], stdout=subprocess.PIPE) as child:
            released += len(child.stdout.read(lines))
            child.kill()
            released += len(child.stdout.read())
        with BudgetStore(path, capacity=1e9, terms=TERMS) as budget:
            [spent] = set(budget.spent().values())  # a cohort is charged whole or not at all
        assert spent >= released > 0


def test_stores_on_one_file_share_one_budget(path):
    def spend(_):
        with BudgetStore(path, capacity=15, terms=TERMS) as budget:
            return sum(len(budget.charge({0: 1})) for _ in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(spend, range(4))) == 15


@pytest.mark.parametrize(("capacity", "terms"), [(6, TERMS), (5, {"sigma": 1.0})])
def test_other_terms_are_refused(path, capacity, terms):
    BudgetStore(path, capacity=5, terms=TERMS).close()
    with pytest.raises(InputError, match="Restore those settings"):
        BudgetStore(path, capacity=capacity, terms=terms)


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_damaged_file_is_never_a_fresh_budget(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="cannot use this privacy budget"):
        BudgetStore(path, capacity=5, terms=TERMS)


def test_a_later_format_is_refused(path):
    BudgetStore(path, capacity=5, terms=TERMS).close()
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE budget SET format = 2")
    with pytest.raises(InputError, match="format 2"):
        BudgetStore(path, capacity=5, terms=TERMS)


def test_a_full_disk_charges_nobody_and_is_not_called_damage(path):
    with BudgetStore(path, capacity=5, terms=TERMS) as budget:
        budget.charge({0: 1})
        budget._db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(OSError, match="No space left"):
            budget.charge(dict.fromkeys(range(2000), 1))
    with BudgetStore(path, capacity=5, terms=TERMS) as budget:
        assert budget.spent() == {0: 1}
