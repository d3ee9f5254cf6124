import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayside import config
from wayside.config import InputPath, Positive, Section
from wayside.errors import InputError


class Link(Section):
    rate_mbps: Positive = 1.0
    table: InputPath | None = None
    span_m: tuple[Positive, Positive] = (1.0, 2.0)


class Settings(Section):
    name: str = ""
    link: Link = Link()
    spares: tuple[Link, ...] = (Link(rate_mbps=7), Link(rate_mbps=8))


@pytest.fixture
def load(tmp_path):
    def load(content, *assignments):
        file = tmp_path / "settings.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return config.load(Settings, file, config.parse_overrides(assignments))

    return load


def test_an_override_is_toml_or_else_a_bare_string():
    parsed = config.parse_overrides(["a.b=1e3", "c = [1, 2]", "d=x=y.csv", 'e="7"', "f=true"])
    assert parsed == {"a.b": 1000, "c": [1, 2], "d": "x=y.csv", "e": "7", "f": True}
    with pytest.raises(InputError, match=r"section\.key=VALUE"):
        config.parse_overrides(["a.b"])


def test_overrides_win_and_leave_the_rest(load):
    settings = load('name = "a"\nlink = {rate_mbps = 2, span_m = [3, 4]}', "link.rate_mbps=5")
    assert settings == Settings(name="a", link=Link(rate_mbps=5, span_m=(3, 4)))
    assert config.override(settings, {"name": "b"}) == Settings(name="b", link=settings.link)


def test_an_override_reaches_into_a_list_of_the_file_or_of_the_defaults(load):
    assert load("#", "spares[1].span_m[1]=9").spares == (
        Link(rate_mbps=7),
        Link(rate_mbps=8, span_m=(1, 9)),
    )
    assert load("[[spares]]", "spares[0].rate_mbps=3").spares == (Link(rate_mbps=3),)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load("\ufeff[link]\r\nrate_mbps = 2\r\n") == load("[link]\nrate_mbps = 2\n")


def test_paths_start_at_the_file_or_for_overrides_at_the_working_folder(
    load, tmp_path, monkeypatch
):
    (tmp_path / "work").mkdir()
    for folder in (tmp_path, tmp_path / "work"):
        (folder / "t.csv").touch()
    monkeypatch.chdir(tmp_path / "work")
    assert load('link.table = "t.csv"').link.table == tmp_path / "t.csv"
    assert load("#", "link.table=t.csv").link.table == tmp_path / "work/t.csv"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[link]\nrate_mpbs = 1", r"link\.rate_mpbs: unknown key\. Did you mean rate_mbps\?"),
        ("zzz = 1", "zzz: unknown key. The keys here: name, link"),
        ("link.rate_mbps = -1", r"link\.rate_mbps: should be greater than 0, not -1"),
        ("link.rate_mbps = nan", r"link\.rate_mbps: should be a finite number"),
        ('link.rate_mbps = "2"', r"link\.rate_mbps: should be a valid number"),
        ("link.span_m = [1, 0]", r"link\.span_m\[1\]: should be greater than 0"),
        ('link.table = "absent.csv"', r"link\.table: .*absent\.csv does not exist"),
        ("\nname = ", "not valid TOML.*line 2|not valid TOML.*end of document"),
        ('name = "a"'.encode("utf-16"), "this is not UTF-8"),
        (" \r\n", "the file is empty"),
        ("link.rate_mbps = 1,5\n", "not valid TOML.*line 1.*\n  link.rate_mbps = 1,5"),
        ('link.table = "C:\\Users\\t.csv"', "(?s:.*)single quotes"),
        ("link.table = 7", r"link\.table: should be a path in quotes"),
        ('link.table = "~nobody at all/t.csv"', r"link\.table: .* does not exist"),
        ("link = 3", "link: should be a section"),
        ("name = " + "[" * 30 + "]" * 30, "it is nested past"),
        ("name = " + "[" * 5000 + "]" * 5000, "it is nested past"),
        ("a." * 200_000 + "a = 1", "it is nested past"),
        ("name = 0x" + "f" * 5000, "it holds a whole number past"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_fault_in_the_file_is_named_by_file_and_key(load, content, message):
    with pytest.raises(InputError, match=rf"settings\.toml: ({message})"):
        load(content)


@pytest.mark.parametrize(
    "assignment",
    [
        *("link.rate_mbps=0", "link.rat=1", "lnk.rate_mbps=1", "link.span_m=[1, 0]"),
        *(
            "link.table=",
            "name=\udcaa",
            "link..table=1",
            "link.span_m[2]=1",
            "link.span_m[0]=0",
            "name[0]=a",
        ),
        *("link.rate_mbps=1\nname='a'", "link.rate_mbps=" + "[" * 900, "a." * 2000 + "a=1"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_fault_in_an_override_is_not_blamed_on_the_file(load, assignment):
    with pytest.raises(InputError, match=r"^--set "):
        load("#", assignment)


def test_an_unknown_source_lists_the_presets(tmp_path):
    (tmp_path / "town.toml").touch()
    assert config.locate("town", tmp_path) == tmp_path / "town.toml"
    with pytest.raises(InputError, match=r"twon: no such file.*\(town\)"):
        config.locate("twon", tmp_path)
    with pytest.raises(InputError, match="is a folder"):
        config.locate(tmp_path, tmp_path)


PIECES = [
    "name",
    "link",
    "spares",
    "table",
    "span_m",
    *"[]{}=.,'\"\\\n\0 #~é",
    "0",
    "1e999",
    "1" * 40,
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@given(TEXTS, TEXTS, TEXTS)
def test_any_text_gives_settings_or_a_message(tmp_path_factory, text, key, value):
    file = tmp_path_factory.getbasetemp() / "any.toml"
    file.write_text(text, encoding="utf-8")
    with contextlib.suppress(InputError):
        assert isinstance(config.load(Settings, file), Settings)
    with contextlib.suppress(InputError):
        overrides = config.parse_overrides([f"{key}={value}"])
        assert isinstance(config.load(Settings, None, overrides), Settings)


@given(name=st.text(), rate_mbps=st.floats(1e-300, 1e15))
def test_dumped_settings_read_back(tmp_path_factory, name, rate_mbps):
    settings = Settings(name=name, link=Link(rate_mbps=rate_mbps))
    file = tmp_path_factory.getbasetemp() / "dumped.toml"
    file.write_text(config.dumps(settings), encoding="utf-8")
    assert config.load(Settings, file) == settings
