"""The page of figures and the command that rewrites it. Nothing here is timed."""

import datetime
import importlib
import pkgutil
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import benchmarks
from benchmarks.__main__ import main
from benchmarks.measure import Table, duration, race, table
from benchmarks.page import PAGE, blocks, rewrite

TEXT = """Before

<!-- toy.good -->
old good
<!-- /toy.good -->

Between

<!-- toy.bad -->
old bad
<!-- /toy.bad -->

After
"""
TOY = """
from pathlib import Path
from benchmarks.measure import shared, table

@table("Word", "Count")
def good():
    yield Path(shared("word.txt")).read_text(), 1
    yield ("short",)

@table("Word")
def bad():
    yield ("half",)
    shared("absent.txt")
"""


@pytest.fixture
def page(tmp_path):
    (page := tmp_path / "figures.md").write_text(TEXT)
    return page


def test_the_page_has_a_block_for_each_benchmark_and_no_other():
    names = [
        f"{module.name}.{name}"
        for module in pkgutil.iter_modules(benchmarks.__path__)
        for name, value in vars(importlib.import_module(f"benchmarks.{module.name}")).items()
        if isinstance(value, Table)
    ]
    assert sorted(blocks(PAGE)) == sorted(names)
    assert PAGE.read_text("utf-8").count("<!--") == 2 * len(names)


def test_a_rewrite_changes_only_its_own_block(page):
    rewrite(page, "toy.good", "± \\1 \\g<0>\n")
    assert page.read_text("utf-8") == TEXT.replace("old good", "± \\1 \\g<0>")
    assert list(page.parent.iterdir()) == [page]


def test_rewrites_at_once_lose_nothing(page):
    names = [f"toy.t{number}" for number in range(40)]
    page.write_text("".join(f"<!-- {name} -->\n<!-- /{name} -->\n" for name in names))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: rewrite(page, name, f"{name}\n"), names))
    assert blocks(page) == {name: f"{name}\n" for name in names}


def test_a_failed_benchmark_keeps_its_old_table_and_the_next_still_runs(
    page, tmp_path, monkeypatch, capfd
):
    package = tmp_path / "benchmarks"  # the real one, and a module more
    package.mkdir()
    (package / "__init__.py").write_text(f"__path__ += {list(benchmarks.__path__)!r}")
    (package / "toy.py").write_text(TOY)
    (tmp_path / "word.txt").write_text("road")
    monkeypatch.syspath_prepend(tmp_path)

    assert main(["toy.bad", "toy", "--data", str(tmp_path)], page) == 1

    rows, said = "| Word | Count |\n|---|---|\n| road | 1 |\n| short | |\n\n", capfd.readouterr()
    stamp = rf"<sub>`toy.good`, {datetime.date.today().year}-.* of CPU\.</sub>\n\n"
    assert re.fullmatch(re.escape(rows) + stamp, blocks(page)["toy.good"])
    assert blocks(page)["toy.bad"] == "old bad\n"
    assert rows in said.out
    assert said.err.count("absent.txt is missing") == 1


def test_a_list_runs_nothing_and_an_unknown_name_is_refused(page, capsys):
    assert main(["--list"], page) == 0
    assert capsys.readouterr().out.split() == ["toy.good", "toy.bad"]
    with pytest.raises(SystemExit, match="2"):
        main(["toy.good", "toy.goo"], page)
    assert "no benchmark is named toy.goo." in capsys.readouterr().err
    assert page.read_text() == TEXT


def test_a_row_longer_than_its_header_is_refused():
    with pytest.raises(ValueError, match="more cells"):
        list(table("One")(lambda: [(1, 2)]).lines())


def test_contenders_take_turns_after_warming_up():
    order = []
    race(lambda: order.append("a"), lambda: order.append("b"), turns=2, calls=2)
    assert "".join(order) == "aabb" * 3


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (1234.4, "1,234 s"),
        (9.996, "10.0 s"),
        (0.9996, "1.00 s"),
        (np.float64(0.0123), "12.3 ms"),
        (5e-10, "0.50 ns"),
    ],
)
def test_durations_have_three_figures(seconds, text):
    assert duration(seconds) == text
