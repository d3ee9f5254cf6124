"""What the report does with result files that it cannot use."""

import pytest

from wayside.errors import InputError
from wayside.report.comparison import write_report


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_text(path.read_text()[:500]), "Invalid JSON"),
        (lambda path: path.write_text('{"format": 2}'), "format"),
    ],
)
@pytest.mark.parametrize("name", ["summary.json", "details.json"])
def test_a_bad_file_is_named_and_no_report_is_written(make_results, name, damage, cause):
    folder = make_results()
    damage(folder / name)
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        write_report(folder)
    assert not (folder / "report.html").exists()
