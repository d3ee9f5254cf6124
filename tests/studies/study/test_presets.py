import pytest

from wayside.studies.study.parcels import Packer
from wayside.studies.study.rows import rows_of
from wayside.studies.study.schema import PRESETS, load_study


@pytest.mark.parametrize("name", sorted(file.stem for file in PRESETS.glob("*.toml")))
def test_a_preset_is_valid_and_its_quick_mode_is_smaller(name, tmp_path):
    data = {"data.path": str(tmp_path)} if name.startswith(("hierarchical", "ledger")) else {}
    runs = []
    for quick in (False, True):
        study, _ = load_study(name, data, quick=quick)
        rows = rows_of(study, Packer())
        runs.append(len({row.work.key for row in rows}))
    assert runs[1] < runs[0]


def test_a_preset_asks_for_the_data_that_it_needs(wayside):
    result = wayside("study", "ledger-epsilon", "--quick")
    assert result.status == 2
    assert "MNIST" in result.err
    assert "--set data.path=" in result.err
