import numpy as np
import pytest

from wayside.errors import InputError
from wayside.scenario.delays import read_delays


def test_measured_delays_are_the_differences_of_their_timestamps(shared):
    folder = shared / "data/5g-delay"
    stamps_ms = [np.loadtxt(file, skiprows=1, usecols=(0, 1)) for file in sorted(folder.iterdir())]
    assert read_delays(folder) == pytest.approx(np.diff(np.concatenate(stamps_ms)).ravel() / 1000)


@pytest.mark.parametrize(
    "text",
    [
        "delay_ms\n12.5\n30\n",
        "delay_ms,\n12.5,\n30,\n",
        "RTT (ms)\n12,5\n30\n",
        "Drive to work\n\nlatency [s]\n0.0125\n0.03\n",
        "n roundTripUs\n1 12500\n2 30000\n",
    ],
)
def test_the_unit_comes_from_the_header(tmp_path, text):
    (tmp_path / "drive.csv").write_text(text)
    (tmp_path / "README.txt").write_text("About these drives")
    assert read_delays(tmp_path) == pytest.approx([0.0125, 0.03])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("delay\n12\n", "seconds or milliseconds"),
        ("delays\n12\n", "seconds or milliseconds"),
        ("delay_ms\n12\n-1\n", "line 3"),
        ("a,b\n1,2\n", "no column is called delay_s"),
    ],
)
def test_unclear_delays_are_refused(tmp_path, text, message):
    (tmp_path / "drive.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_delays(tmp_path / "drive.csv")
