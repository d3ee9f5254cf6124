"""The README's commands and the examples run, links resolve, and the key reference is current."""

import json
import pkgutil
import re
import runpy
import shlex
from collections import Counter
from pathlib import Path

import pytest
import torch

import wayside as package

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands_in(text):
    """The arguments of each line of `text` that is a `wayside` command."""
    lines = re.findall(r"^[#\s]*wayside (.*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the headings of `page`."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        words = re.sub(r"\]\(.*?\)", "", heading).lower()
        slug = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def only_summary(folder):
    [file] = folder.glob("results/*/summary.json")
    return json.loads(file.read_text())


@pytest.fixture
def from_the_clone(wayside, tmp_path):
    """Run the one command in an example's opening comment, with its paths as they are written."""
    (tmp_path / "examples").symlink_to(EXAMPLES)

    def run(example, *more):
        [arguments] = commands_in((EXAMPLES / example).read_text())
        outcome = wayside(*arguments, *more)
        assert outcome.status == 0, outcome.err
        return only_summary(tmp_path)

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_their_anchors_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_names_that_a_page_gives_exist(page):
    text = page.read_text(encoding="utf-8")
    names = re.findall(r"`(wayside(?:\.\w+)+)[`(]", text)
    for module, imported in re.findall(r"^from (wayside\S*) import (.+)", text, re.MULTILINE):
        names += [f"{module}.{name}" for name in imported.split(", ")]
    assert all(pkgutil.resolve_name(name) is not None for name in names)


def test_the_key_reference_is_what_its_script_writes():
    script = runpy.run_path(str(ROOT / "scripts/make_key_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), (
        "run: python scripts/make_key_reference.py"
    )


@pytest.mark.parametrize("name", dir(package))
def test_every_top_level_name_is_there(name):
    assert getattr(package, name) is not None


def test_the_readmes_commands_run(wayside, tmp_path):
    blocks = FENCED.findall(PAGES[0].read_text(encoding="utf-8"))
    for arguments in commands_in("".join(text for kind, text in blocks if kind == "sh")):
        outcome = wayside(*arguments)
        assert outcome.status == 0, outcome.err
    assert list(tmp_path.glob("results/*/report.html"))


def test_the_commands_that_the_readme_names_exist(wayside):
    names = re.findall(r"`wayside (\w+)", prose(PAGES[0]))
    assert {wayside(name, "--help").status for name in names} == {0}


def test_the_example_policy_beats_always_using_the_rsu(from_the_clone):
    policies = from_the_clone("quickest.py", "--seeds=1", "--no-bound")["policies"]
    assert policies["Quickest"]["latency_s"]["mean"] < policies["rsu"]["latency_s"]["mean"]


def test_the_example_table_trains_within_its_budget(from_the_clone):
    assert 0 < from_the_clone("federate_own_table.toml")["epsilon"] <= 4


def test_the_example_model_learns_the_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    runpy.run_path(str(EXAMPLES / "federate_own_model.py"))
    assert only_summary(tmp_path)["accuracy"] > 0.7  # the noise is secret, and so not seeded


def test_a_test_or_the_ci_script_names_every_example():
    runners = [ROOT / ".ci/run", *ROOT.glob("tests/**/*.py"), *EXAMPLES.glob("*.toml")]
    text = "".join(file.read_text(encoding="utf-8") for file in runners)
    assert [file.name for file in EXAMPLES.glob("*.*") if file.name not in text] == []
