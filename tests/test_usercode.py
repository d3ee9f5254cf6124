import sys

import pytest

from wayside.usercode import load_object


@pytest.mark.parametrize(
    ("module", "files"),
    [
        ("knobs", ["knobs.py"]),
        ("dials.knobs", ["dials/__init__.py", "dials/knobs.py"]),
        ("levers.knobs", ["levers/knobs.py"]),
    ],
)
def test_each_file_gets_its_own_neighbours(tmp_path, monkeypatch, module, files):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for version in "12":
        for name in files:
            file = tmp_path / version / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"VERSION = '{version}'")
        (tmp_path / version / "mine.py").write_text(f"from {module} import VERSION")
    found = [load_object(f"{tmp_path / version / 'mine.py'}:VERSION") for version in "1221"]
    assert found == list("1221")
