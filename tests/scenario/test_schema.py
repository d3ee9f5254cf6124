import pytest

from wayside import config
from wayside.errors import InputError
from wayside.keys import tables_of
from wayside.policies.baselines import Random
from wayside.policies.running import simulate
from wayside.scenario.schema import Scenario
from wayside.scenario.stage import Stage, load_scenario

PRESETS = ["city", "highway", "ctma-ac-paper", "ddrl-paper"]
KIND = {"name": "job", "size_kb": 1, "megacycles": 1, "deadline_s": 1}


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_runs_and_its_resolved_form_reads_back(preset, tmp_path):
    stage = Stage.load(preset, {"duration_s": 5})
    assert 0 < simulate(stage, Random()).metrics["cost"] < 5
    (tmp_path / "resolved.toml").write_text(config.dumps(stage.scenario))
    assert load_scenario(tmp_path / "resolved.toml").model_dump() == stage.scenario.model_dump()


def test_every_key_is_described():
    keys = [(table.path, key) for table in tables_of(Scenario) for key in table.keys]
    assert [(path, key.name) for path, key in keys if not key.description] == []


def test_a_number_is_a_range_of_one_value():
    assert load_scenario(Scenario(), {"vehicles.cpu_ghz": 2}).vehicles.cpu_ghz == (2, 2)


def test_an_override_that_a_file_replaces_is_named(capsys):
    load_scenario("highway", {"mobility.road.vehicles": 5, "rsus.count": 2})
    assert capsys.readouterr().err == ""
    load_scenario("city", {"mobility.road.vehicles": 5})
    assert "mobility.road.vehicles has no effect, since mobility.trace" in capsys.readouterr().err


def test_measured_delays_imply_the_cellular_link(tmp_path):
    assert load_scenario(Scenario(), {"cloud.delays": str(tmp_path)}).cloud.access == "cellular"
    with pytest.raises(InputError, match="cellular"):
        load_scenario(Scenario(), {"cloud.delays": str(tmp_path), "cloud.access": "rsu"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"slot_s": 0}, "slot_s"),
        ({"slot_s": True}, "slot_s"),
        ({"rsus.cores": 1.5}, r"rsus\.cores.*integer"),
        ({"rsus.range_m": float("inf")}, r"rsus\.range_m.*finite"),
        ({"rsus.backhaul_mbps": float("nan")}, r"rsus\.backhaul_mbps"),
        ({"vehicles.cpu_ghz": [3, 1]}, r"vehicles\.cpu_ghz.*\[low, high\]"),
        ({"vehicles.cpu_ghz": float("nan")}, r"vehicles\.cpu_ghz.*above 0"),
        ({"radio.model": "5g"}, r"radio\.model.*'3gpp' or 'fixed'"),
        ({"radio.update_s": 0.3}, "whole multiple"),
        ({"workload.types": [KIND | {"cycles_per_byte": 1}]}, r"types\[0\].*one of"),
        ({"workload.types": [KIND | {"fragments": 65}]}, r"types\[0\]\.fragments.*64"),
        ({"workload.types": [KIND | {"levels": [0]}]}, "weight above 0"),
        ({"workload.types": [KIND | {"levels": [1] * 5}]}, "past level 3"),
        ({"privacy.levels": [{"run_on": ["rsu"], "perturbed_on": ["rsu"]}]}, "both"),
        ({"start_s": 301}, "start_s.*nothing is left"),
        ({"warmup_s": 5, "duration_s": 5}, "warmup_s.*leaves nothing"),
    ],
)
def test_an_unsound_scenario_is_refused_by_key(overrides, message):
    with pytest.raises(InputError, match=message):
        Stage.load("city", overrides)
