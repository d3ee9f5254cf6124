"""The verdict, the rounding and the terminal's table."""

import io
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from wayside.report.comparison import terminal_table, verdict
from wayside.report.metrics import number
from wayside.report.page import Cell, Table
from wayside.report.results import Summary
from wayside.report.terminal import TerminalTable


def printed(summary, width=100):
    file = io.StringIO()
    Console(file=file, width=width).print(terminal_table(summary))
    return file.getvalue()


@pytest.mark.parametrize(
    ("costs", "sentence"),
    [
        ({"a": [0.5, 0.7]}, "“a”, the only policy run, had a mean cost of 0.600."),
        ({"a": [1], "b": [2], "c": [1]}, "“a” and “c” tied for the lowest mean cost, 1.00."),
        ({"a": [0, 0], "b": [0, 0]}, "“a” and “b” tied for the lowest mean cost, 0."),
        (
            {"a": [2], "b": [1.5]},
            "“b” had the lowest mean cost, 25% below that of “a”, "
            "but one seed cannot tell that from noise.",
        ),
        (  # The policies' own intervals overlap; the paired one is far from zero.
            {"a": [1, 2, 3], "b": [1.49, 2.5, 3.51]},
            "“a” had the lowest mean cost, 20% below that of “b”, "
            "and over 3 paired seeds its lead is clear of the noise.",
        ),
        (  # The runner-up is surely worse, but the third is not.
            {"a": [1, 2, 3], "b": [1.49, 2.5, 3.51], "c": [9, 1, 2]},
            "“a” had the lowest mean cost, 20% below that of “b”, "
            "but over 3 paired seeds its lead on “c” may be noise.",
        ),
    ],
)
def test_the_verdict_claims_no_more_than_the_seeds_show(make_summary, costs, sentence):
    assert verdict(Summary.model_validate(make_summary(costs))) == sentence


@given(st.floats(1e-11, 1e15), st.sampled_from([1, -1]))
def test_a_number_keeps_three_digits(size, sign):
    assert float(number(sign * size).replace(",", "")) == pytest.approx(sign * size, rel=0.5, abs=0)
    if size >= 1e-4:
        assert float(number(size).replace(",", "")) == pytest.approx(size, rel=0.005)


def test_a_rare_miss_does_not_read_as_none():
    assert number(0.004, decimals=1) == "0.004"
    assert number(0, decimals=1) == "0"


def test_the_table_ranks_policies_and_gives_gaps_and_margins(make_summary):
    summary = make_summary({"slow": [0.9, 1.0, 1.1], "quick": [0.5, 0.5, 0.5]}, bound=0.4)
    rows = [line.split()[:3] for line in printed(summary, width=80).splitlines()[5:10]]
    assert rows[0] == ["quick", "0.500", "25.0"]
    assert rows[2] == ["slow", "1.000", "150.0"]
    assert rows[3][0] == "±0.248"  # t(0.975, 2) = 4.303, times 0.1 / √3
    assert rows[4] == ["lower", "bound", "0.400"]


def test_one_seed_and_no_bound_leave_out_margins_and_gaps(make_summary):
    text = printed(make_summary({"a": [1.0], "b": [2.0]}))
    assert "±" not in text
    assert "Gap" not in text


@pytest.mark.parametrize("width", [40, 80, 100])
def test_a_narrow_terminal_loses_no_digit(make_summary, width):
    summary = make_summary({"x" * 150: [1234567.0, 2345678.0], "b": [0.001, 0.002]}, bound=0.0005)
    narrow, wide = printed(summary, width), printed(summary, 400)
    assert max(map(len, narrow.splitlines())) <= width
    assert Counter(re.findall(r"\d", narrow)) == Counter(re.findall(r"\d", wide))


def test_a_long_name_folds_before_any_number_does(make_summary):
    summary = make_summary({"x" * 150: [123456.0, 234567.0], "b": [1.0, 2.0]}, bound=0.5)
    numbers = re.compile(r"\d[\d,.e+]*")
    assert sorted(numbers.findall(printed(summary, 100))) == sorted(
        numbers.findall(printed(summary, 400))
    )


def test_names_stay_text_in_the_terminal(make_summary):
    text = printed(make_summary({"[/red]:smile:": [1.0], "\x1b[2Jb": [2.0]}))
    assert text.count("[/red]:smile:") == 2  # its row and the verdict
    assert "\x1b" not in text


def test_a_heading_breaks_between_words_and_margins_stand_beside_means_where_they_fit():
    header = ["workload.rate_hz", *[Cell("Vehicle energy", "J/task")] * 8]
    table = TerminalTable(Table(header, [["2", *[Cell("0.250", "±0.001")] * 8]]))

    def lines(width):
        file = io.StringIO()
        Console(file=file, width=width).print(table)
        return [line.split()[:3] for line in file.getvalue().splitlines()]

    assert lines(80)[:2] == [["workload.", "Vehicle", "Vehicle"], ["rate_hz", "energy", "energy"]]
    assert ["2", "0.250", "0.250"] in lines(80)
    assert ["2", "0.250", "±0.001"] in lines(140)
