import re

from wayside.scenario.schema import Scenario
from wayside.scenario.stage import PRESETS, load_scenario


def test_the_starter_is_the_defaults_with_or_without_its_comments(wayside, tmp_path):
    assert wayside("init").status == 0
    file = tmp_path / "scenario.toml"
    assert load_scenario(file).model_dump() == Scenario().model_dump()
    bare, keys = re.subn(r"(?m)^# (?!.*= \.\.\.$)", "", file.read_text(encoding="utf-8"))
    file.write_text(bare, encoding="utf-8")
    assert keys > 80
    assert load_scenario(file).model_dump() == Scenario().model_dump()


def test_a_starter_for_a_trace_runs_from_another_folder(wayside, tmp_path):
    trace = tmp_path / 'my "café" run.parquet'
    trace.write_bytes((PRESETS / "city.parquet").read_bytes())
    assert wayside("init", "--trace", trace.name, "--out", "study").status == 0
    assert load_scenario("study/scenario.toml").mobility.trace == trace
    quick = "--policy", "rsu", "--seeds", 1, "--no-bound", "--set", "duration_s=2"
    assert wayside("compare", "study/scenario.toml", *quick).status == 0


def test_init_keeps_an_existing_file(wayside, tmp_path):
    (tmp_path / "scenario.toml").write_text("slot_s = 1")
    outcome = wayside("init")
    assert (outcome.status, (tmp_path / "scenario.toml").read_text()) == (2, "slot_s = 1")
    assert "scenario.toml exists" in outcome.err


def test_init_writes_nothing_for_a_missing_trace(wayside, tmp_path):
    outcome = wayside("init", "--trace", "absent.xml")
    assert (outcome.status, list(tmp_path.iterdir())) == (2, [])
    assert "absent.xml" in outcome.err
