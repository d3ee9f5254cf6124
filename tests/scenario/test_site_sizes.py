import pytest

from wayside.errors import InputError
from wayside.scenario.stage import Stage
from wayside.sim.building import build_world


@pytest.fixture
def stage_with(tmp_path):
    def load(text):
        (tmp_path / "sites.csv").write_text(text)
        return Stage.load("highway", {"rsus.sites": str(tmp_path / "sites.csv"), "rsus.cores": 3})

    return load


def test_a_site_has_its_own_size_or_else_the_scenarios(stage_with):
    stage = stage_with("id,x,y,Cores,CPU (GHz)\na,0,0,8,\nb,500,0,,2.5\na,0,0,8,\nc,900,0,1,4\n")
    nodes = build_world(stage, 0).nodes[:4]
    assert nodes["cores"].tolist() == [8, 3, 1, 16]  # the last is the cloud
    assert nodes["first_core"].tolist() == [0, 8, 11, 12]
    assert nodes["cpu_hz"].tolist() == [6e9, 2.5e9, 4e9, 12e9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,cores\n0,0,0\n", "line 2, column cores.*1 or more"),
        ("x,y,cores\n0,0,1.5\n", "whole number"),
        ("x,y,cpu_ghz\n0,0,0\n", "above 0"),
        ("x,y,cpu_mhz\n0,0,3000\n", "Did you mean cpu_ghz"),
        ("id,x,y,cores\na,0,0,2\na,0,0,4\n", "line 3.*earlier row"),
    ],
)
def test_a_bad_size_is_refused(stage_with, text, message):
    with pytest.raises(InputError, match=message):
        stage_with(text)
