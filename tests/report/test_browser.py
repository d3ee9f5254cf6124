"""The reports in Chromium."""

import json
import os
import shutil

import pytest
import tomli_w
from playwright.sync_api import sync_playwright

import wayside as package
from wayside.report.comparison import write_report

PHONE_PX = 375
HOSTILE = [
    "<b>bold</b>",
    "%{x} &amp; $x$",
    "__proto__",
    "</script><script>window.broken=1</script>",
    '<a href="#x">link</a><img src="data:," onerror="window.broken=1">',
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Open a folder's report, and fail the test if the page complains or requests anything."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(120_000)
    faults = []

    def open_report(folder, width_px=1200):
        address = (folder / "report.html").as_uri()
        page = context.new_page()
        page.set_viewport_size({"width": width_px, "height": 900})
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda r: r.url == address or faults.append(r.url))
        page.goto(address)
        page.wait_for_selector("body[data-drawn]")
        return page

    yield open_report
    context.close()
    assert faults == []


@pytest.fixture
def report(make_results):
    def write(**shape):
        folder = make_results(**shape)
        write_report(folder)
        return folder

    return write


def figure(page, title):
    return page.locator("figure").filter(has=page.get_by_role("heading", name=title, exact=True))


def drawn(page, title):
    """The traces that a figure is showing."""
    return figure(page, title).locator(".plot").evaluate("plot => plot.data")


@pytest.mark.parametrize(
    ("shape", "figures"),
    [
        ({"policies": [f"p{n}" for n in range(12)], "sites": [f"s{n}" for n in range(500)]}, 12),
        ({"policies": ["rsu"], "seeds": 1, "bound": None, "sites": [], "rows": 1}, 6),
    ],
    ids=["crowded", "bare road"],
)
def test_every_figure_is_drawn_and_fits_a_phone(report, visit, shape, figures):
    page = visit(report(**shape), PHONE_PX)
    assert page.locator("figure").count() == figures
    for plot in page.locator("figure .plot").all():
        assert plot.locator(".cartesianlayer").locator(".trace, .hm image").count() > 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_PX


def test_the_page_shows_what_the_files_hold(report, visit):
    folder = report()
    page = visit(folder)
    details = json.loads((folder / "details.json").read_text())

    first_row = page.locator("tbody tr").first.inner_text().split()
    assert first_row[:4] == ["optimizer", "0.410", "±0.025", "17.1"]

    picture = figure(page, "Missed deadlines").locator(".hm image")
    before = picture.get_attribute("href")
    page.get_by_label("Policy").select_option("local")
    page.wait_for_function(
        "([image, before]) => image.getAttribute('href') !== before",
        arg=[picture.element_handle(), before],
    )
    local, cell = details["policies"]["local"], 6 * details["map"]["columns"] + 1
    expected = f"{local['cell_misses'][cell]} of {local['cell_tasks'][cell]} tasks missed"
    assert drawn(page, "Missed deadlines")[-1]["text"][6][1] == expected

    load = drawn(page, "Load per RSU: CPU")[0]
    by_site = dict(zip(details["sites"]["ids"], local["rsu_cpu_load"], strict=True))
    shown = dict(zip(load["customdata"][-1], load["z"][-1], strict=True))
    assert shown == pytest.approx(by_site, abs=1e-4)

    lines = {t["name"]: t["line"]["color"] for t in drawn(page, "Latency distribution")}
    points = {t["name"]: t["marker"]["color"] for t in drawn(page, "Latency and energy")}
    assert lines == points
    assert len(set(lines.values())) == 4


def assert_inert(page):
    assert page.evaluate("window.broken") is None
    assert page.locator("main a, img, b, svg tspan[style*=bold]").count() == 0
    for plot in page.locator("figure .plot").all():
        assert plot.locator(".main-svg").count() > 0


def test_hostile_names_stay_text(report, visit):
    page = visit(report(policies=HOSTILE, sites=HOSTILE, types=HOSTILE, scenario=HOSTILE[3]))
    assert_inert(page)
    assert page.locator("h1").inner_text().endswith(HOSTILE[3])
    assert page.locator("option").all_text_contents() == HOSTILE

    uncut = set(HOSTILE[:3])
    for title, labels in [
        ("Latency distribution", ".legendtext"),
        ("Where tasks ran", ".ytick text"),
        ("Missed deadlines by task type", ".xtick text"),
        ("Load per RSU: CPU", ".xtick text"),
    ]:
        assert uncut <= set(figure(page, title).locator(labels).all_text_contents())

    plot = figure(page, "Latency and energy").locator(".plot")
    for index, name in enumerate(HOSTILE):
        plot.evaluate(
            "(plot, curveNumber) => Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 0}])", index
        )
        plot.locator(".hovertext").filter(has_text=name).wait_for()


def test_the_report_of_a_real_comparison(wayside, visit, tmp_path):
    policies = ("--policy", "local", "--policy", "rsu")
    outcome = wayside("compare", "city", *policies, "--set", "duration_s=2", "--out", "run")
    assert outcome.status == 0
    page = visit(tmp_path / "run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    best = summary["paired"]["reference"]
    name, cost = page.locator("tbody tr").first.inner_text().split()[:2]
    assert name == best
    assert float(cost) == pytest.approx(summary["policies"][best]["cost"]["mean"], rel=0.005)
    assert page.locator(".lead").inner_text() in " ".join(outcome.out.split())


def test_names_stay_text_in_a_studys_report(visit, tmp_path):
    study = {
        "title": HOSTILE[3],
        "scenario": "highway",
        "policies": ["rsu"],
        "seeds": 2,
        "metrics": ["cost"],
        "set": {"duration_s": 1},
        "sweep": {
            "load": [{"name": name, "workload": {"rate_hz": 1}} for name in HOSTILE[:2]],
            "sites": [{"name": name, "rsus": {"count": 2}} for name in HOSTILE[2:]],
        },
    }
    (tmp_path / "study.toml").write_text(tomli_w.dumps(study))
    page = visit(package.study(tmp_path / "study.toml", workers=1, out=tmp_path / "out").folder)
    assert_inert(page)
    assert page.locator("h1").inner_text() == HOSTILE[3]
    assert page.locator(".xtick text").all_text_contents() == HOSTILE[2:]
    assert page.locator(".legendtext").all_text_contents() == [f"load = {n}" for n in HOSTILE[:2]]


def test_names_stay_text_in_a_plans_report(visit, tmp_path):
    work = {"size_kb": 10, "megacycles": 100, "deadline_s": 0.5}
    settings = {
        "duration_s": 40,
        "mobility.road": {"length_m": 500, "vehicles": 60},
        "vehicles": {"cpu_ghz": 0.1, "v2v": False},
        "workload.types": [{"name": name} | work for name in HOSTILE],
        "plan.deadlines_met": 0.9,
        "plan.sizes": [{"name": HOSTILE[0], "cores": 4, "price": 1000}],
    }
    page = visit(package.plan("highway", "rsu", overrides=settings, out=tmp_path / "out").folder)
    assert_inert(page)
    assert HOSTILE[0] in page.locator(".textpoint").first.text_content()
    shown = figure(page, "Misses by task type").locator(".ytick text").all_text_contents()
    assert set(shown) == set(HOSTILE)


def test_the_report_of_a_training_is_drawn(visit, tmp_path):
    scenario = tmp_path / "<b>road.toml"
    scenario.write_text("duration_s = 2")
    sizes = {"validations": 2, "validation_tasks": 60, "test_tasks": 180}
    sizes |= {"dqn.decisions": 600, "dqn.rounds": 2, "dqn.updates": 4}
    settings = {f"train.{key}": value for key, value in sizes.items()}
    trained = package.train(scenario, "dqn", overrides=settings, out=tmp_path / "out")
    page = visit(trained.folder)
    assert_inert(page)
    assert page.locator("h1").inner_text() == "Training dqn on <b>road"
    curve = [point["cost"] for point in trained.summary["validation"]["curve"]]
    assert drawn(page, "Cost")[0]["y"] == curve


def test_the_report_of_a_federated_run_with_a_ledger_is_drawn(visit, tmp_path):
    settings = {"training.rounds": 2, "ledger.enabled": True}
    run = package.federate(overrides=settings, out=tmp_path / "out")
    page = visit(run.folder)
    assert_inert(page)
    assert drawn(page, "Epsilon spent")[0]["y"][-1] == pytest.approx(run.summary["epsilon"])
    assert len(drawn(page, "Gas for each round")[0]["y"]) == 2
