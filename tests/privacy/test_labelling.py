import contextlib
import errno
import json
import os
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside.errors import InputError
from wayside.privacy.classifier import fit
from wayside.privacy.classifier_file import TableClassifier
from wayside.privacy.labelling import apply_table, fit_table

EXAMPLE = Path(__file__).parents[2] / "examples" / "fragments.csv"
TEXT = EXAMPLE.read_text()


def write(text, name="table.csv"):
    Path(name).write_text(text)
    return name


def test_a_stored_classifier_labels_like_a_fresh_fit(wayside):
    fitted = wayside("classify", "fit", EXAMPLE)
    assert "Left out: fragment_id (an identifier)" in fitted.out
    assert "under-protected" in fitted.out
    frame = pl.read_csv(EXAMPLE)
    frame.drop("level").select(reversed(frame.columns[:-1])).rename(str.upper).write_csv("new.csv")
    assert wayside("classify", "apply", "classifier.json", "new.csv").status == 0
    features = frame.select("identity", "location", "payment", pl.col("in_cabin") == "yes")
    expected = fit(features, frame["level"]).classify(features)
    assert pl.read_csv("classified.csv")["level"].to_list() == expected.tolist()


def test_the_confusion_matrix_is_held_out(tmp_path):
    """Labels that are pure chance can be memorised in 30 dimensions, but not predicted."""
    features, levels = np.random.default_rng(0).normal(size=(120, 30)), np.arange(120) % 2
    pl.DataFrame(features).with_columns(level=levels).write_parquet(tmp_path / "t.parquet")
    report = fit_table(tmp_path / "t.parquet", tmp_path / "c.json", rule="most-probable")
    assert (report.model.classifier.classify(features) == levels).mean() > 0.9
    assert report.confusion.sum(axis=1).tolist() == [60, 60]
    assert report.confusion.trace() / 120 < 0.65


def test_a_spreadsheets_spelling_gives_the_same_result(wayside):
    saved = "Fragments, March\n\n" + TEXT.replace(",", ";").replace(".", ",").replace("yes", "TRUE")
    assert (
        fit_table(write(saved), "a.json").model.dumps()
        == fit_table(EXAMPLE, "b.json").model.dumps()
    )
    apply_table("a.json", "table.csv", "a.csv")
    assert pl.read_csv("a.csv")["payment"].equals(pl.read_csv(EXAMPLE)["payment"])


def test_text_stays_text_and_labels_are_kept(wayside):
    fit_table(EXAMPLE, "c.json")
    write("id,note,identity,location,payment,in_cabin,level\n007,=1+1,0.9,0.5,0.8,yes,0\n")
    assert apply_table("c.json", "table.csv", "out.csv").column == "classified_level"
    assert Path("out.csv").read_text().splitlines()[1] == "007,'=1+1,0.9,0.5,0.8,yes,0,3"


def test_nothing_is_overwritten_unasked(wayside):
    write("mine", "classifier.json")
    assert "--overwrite" in wayside("classify", "fit", EXAMPLE).err
    assert wayside("classify", "fit", write("a,level\n1,0\n"), "--overwrite").status == 2
    assert Path("classifier.json").read_text() == "mine"
    assert wayside("classify", "fit", EXAMPLE, "--overwrite").status == 0
    onto_input = wayside("classify", "fit", write(TEXT), "--out", "table.csv", "--overwrite")
    assert "is an input" in onto_input.err
    assert sorted(path.name for path in Path().iterdir()) == ["classifier.json", "table.csv"]


def test_constant_and_text_columns_are_named(wayside):
    rows = "".join(f"{i},5,car,{i // 3}\n" for i in range(6))
    result = wayside("classify", "fit", write("a,b,kind,level\n" + rows))
    assert "Left out: kind (not numbers), b (constant)" in result.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("level", "class"), "no column is called level"),
        (TEXT + "241,n/a,0.1,0.1,no,0\n", "line 242, column identity: 'n/a' is not a number"),
        (TEXT + "241,,0.1,0.1,no,0\n", "line 242, column identity: the cell is empty"),
        (TEXT + "241,0.1,0.1,0.1,maybe,0\n", "'maybe' is not yes, no"),
        (TEXT + "241,0.1,0.1,0.1,no,1.5\n", "not a whole number"),
        (TEXT + "241,0.1,0.1,0.1,no,4\n", "line 242, column level: '4' is a level with too few"),
        ("a,level\n1,0\n2,0\n3,0\n", "every row has level 0"),
        ("a,level\n" + "1,0\n1,1\n" * 3, "every feature is constant"),
        ("a,level\n" + "x,0\ny,1\n" * 3, "columns of numbers"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_table_gets_a_clear_message(wayside, text, message):
    result = wayside("classify", "fit", write(text))
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    "damage",
    [
        {"format": 2},
        {"priors": [1.0]},
        {"means": [[0.0], []]},
        {"means": np.full((4, 4), 1e300).tolist()},
        {"covariances": [(1e-300 * np.eye(4)).tolist()] * 4},
        {"levels": [3, 2, 1, 0]},
        {"covariances": np.zeros((4, 4, 4)).tolist()},
    ],
)
def test_a_damaged_classifier_is_refused(wayside, damage):
    stored = json.loads(fit_table(EXAMPLE, "c.json").model.dumps())
    result = wayside("classify", "apply", write(json.dumps(stored | damage), "c.json"), EXAMPLE)
    assert result.status == 2
    assert "c.json: this is not a classifier" in result.err


def test_a_full_disk_keeps_the_earlier_file(wayside, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write("mine", "classifier.json")
    monkeypatch.setattr(os, "fsync", full)
    result = wayside("classify", "fit", EXAMPLE, "--overwrite")
    assert (result.status, "No space left" in result.err) == (2, True)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [
        ("classifier.json", "mine")
    ]


@given(place=st.integers(0, 200), value=st.sampled_from([0, -1, 5e-324, 1e-300, 1e12, 1e308]))
def test_a_classifier_that_loads_gives_probabilities(stored, place, value):
    """A NaN among them would make every fragment public."""
    text = stored.read_text()
    found = list(re.finditer(r"-?\d[\d.e-]*", text))
    start, end = found[place % len(found)].span()
    damaged = stored.with_name("damaged.json")
    damaged.write_text(f"{text[:start]}{value}{text[end:]}")
    with contextlib.suppress(InputError):
        posterior = TableClassifier.load(damaged).classifier.posterior([[0] * 4, [-1e308] * 4])
        assert posterior.sum(axis=1) == pytest.approx(1)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    file = tmp_path_factory.mktemp("classifier") / "sound.json"
    fit_table(EXAMPLE, file)
    return file


def test_too_many_covariances_are_refused():
    with pytest.raises(InputError, match="past the limit"):
        fit(np.zeros((10, 1000)), np.arange(10) // 2)
