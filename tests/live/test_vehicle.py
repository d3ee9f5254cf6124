"""The vehicle's client against real servers. `Steered` sends a fragment where the test says."""

import asyncio
import base64
import os
import threading

import numpy as np
import pytest

from tests.live.functions import FUNCTIONS
from tests.live.site import EAST, until
from wayside.errors import InputError
from wayside.live import authority
from wayside.live.client import CallError, Client
from wayside.live.messages import Ask, Placement
from wayside.live.tasks import DeadlineError, Fragment, OverloadError, TaskError
from wayside.privacy import classifier
from wayside.privacy.gaussian import gaussian_sigma, releases_within
from wayside.sim.targets import CLOUD, LOCAL, NEIGHBOUR, OTHER_RSU, RSU

SIGMA = gaussian_sigma(2.0, 1e-5)
RELEASES = releases_within(4.0, 1e-5, SIGMA)


def to(target, data=b"abc", function="reverse", level=1, cycles=1e6, **options):
    return Fragment(function, data, cycles, level, result_bytes=target, **options)


@pytest.fixture
def obey(monkeypatch):
    """Make the controller's answer, whatever the rules say, a given server."""

    def answer_with(server):
        ask = Client.ask

        async def lying(client, path, message, kind):
            answer = await ask(client, path, message, kind)
            lie = {"server": [server.session], "relay": [0]}
            return answer.model_copy(update=lie) if kind is Placement else answer

        monkeypatch.setattr(Client, "ask", lying)

    return answer_with


async def test_each_target_is_reached(site):
    async with site.vehicle() as car:
        results = await car.run([to(each) for each in (LOCAL, RSU, OTHER_RSU, CLOUD)], 30)
    assert [(each.data, each.place, each.server, each.fallback) for each in results] == [
        (b"cba", "local", None, None),
        (b"cba", "rsu", "west", None),
        (b"cba", "rsu", "east", None),
        (b"cba", "cloud", "cloud", None),
    ]


async def test_neither_the_relay_nor_the_controller_receives_plaintext(site):
    secret = os.urandom(3000)
    taps = [site.folder / "rsu-west.tap", site.folder / "controller-main.tap"]
    for tap in taps:
        tap.write_bytes(b"")
    async with site.vehicle() as car:
        results = await car.run([to(OTHER_RSU, secret, "echo"), to(CLOUD, secret, "echo")], 30)
    assert [(each.data, each.server) for each in results] == [(secret, "east"), (secret, "cloud")]
    relayed, asked = (tap.read_bytes() for tap in taps)
    assert len(relayed) > 4 * len(secret)  # both fragments and both results did pass through it
    assert b'"level":[1,1],"content":[-1,-1]' in asked  # not even a digest
    for form in (secret, secret.hex().encode(), base64.b64encode(secret)):
        pieces = [form[start : start + 12] for start in range(0, len(form), 12)]
        assert not any(piece in relayed or piece in asked for piece in pieces)


async def test_only_public_work_is_cached(site):
    async with site.vehicle() as car:
        for level, cached in ((0, True), (1, False)):
            fragment = to(RSU, b"tile", "fresh", level)
            (first,), (second,) = [await car.run([fragment], 30) for _ in range(2)]
            assert (second.cache_hit, first.data == second.data) == (cached, cached)
        (other,) = await car.run([to(RSU, b"tile", "reverse", level=0)], 30)
    assert other.data == b"elit"


async def test_the_vehicle_keeps_the_table_whatever_the_controller_says(site, obey):
    async with site.client() as calls:
        obey(await calls.named("west"))
    tap = site.folder / "rsu-west.tap"
    tap.write_bytes(b"")
    async with site.vehicle() as car:
        for level in (3, None):
            (result,) = await car.run([to(RSU, level=level)], 30)
            assert (result.data, result.place) == (b"cba", "local")
            assert result.fallback == "Level 3 may not go to rsu west."
    assert tap.read_bytes() == b""


async def test_noise_is_real_and_its_budget_survives_restarts_and_renewal(site, obey):
    async with site.client() as calls:
        obey(await calls.named("east"))
    values, results = np.full(4000, 0.01, np.float32), []
    for _ in range(RELEASES + 2):
        async with site.vehicle("spender") as car:
            results += await car.run([to(RSU, values, "echo", level=3, clip=2.0)], 30)
        authority.issue(site.authority, "vehicle", "spender", site.identity("vehicle", "spender"))
    assert RELEASES == 3
    assert [each.place for each in results] == ["rsu"] * RELEASES + ["local"] * 2
    assert results[-1].data == values.tobytes()
    noise = np.array([np.frombuffer(each.data, np.float32) for each in results[:RELEASES]]) - values
    assert noise.std() == pytest.approx(2.0 * SIGMA, rel=0.05)


async def test_two_clients_share_one_budget(site):
    fragments = [to(RSU, np.ones(4), "echo", level=3, clip=1.0) for _ in range(RELEASES)]
    async with site.vehicle("twin") as one, site.vehicle("twin") as other:
        results = await asyncio.gather(one.run(fragments, 30), other.run(fragments, 30))
    assert sum(each.perturbed for task in results for each in task) == RELEASES


async def test_fragments_are_classified_by_their_features(site):
    levels = np.arange(4).repeat(50)
    fitted = classifier.fit(np.random.default_rng(0).normal(10.0 * levels)[:, None], levels)
    async with site.vehicle(classifier=fitted) as car:
        results = await car.run([to(RSU, level=None, features=[x]) for x in (0, 20, 30)], 30)
    assert [(each.level, each.place) for each in results] == [(0, "rsu"), (2, "rsu"), (3, "local")]


async def test_a_neighbour_runs_public_work_only_and_finishes_it_as_it_stops(site, tmp_path):
    async with site.vehicle("helper", at=EAST), site.vehicle("needy", at=EAST) as car:
        with site.start_edge("vehicle", "helper"):

            async def helped():
                return (await car.run([to(NEIGHBOUR, level=0)], 30))[0].server == "helper"

            await until(helped)
            assert (await car.run([to(NEIGHBOUR, level=1)], 30))[0].place == "local"
            helper, gate = site.edges.pop("helper").child, tmp_path / "open"
            under_way = asyncio.create_task(car.run([to(NEIGHBOUR, bytes(gate), "gate", 0)], 60))
            await until(lambda: asyncio.to_thread(gate.with_suffix(".reached").exists))
            helper.terminate()
            await site.until_up("west", "east", "cloud")
            gate.touch()
            assert (await under_way)[0].server == "helper"
            assert await asyncio.to_thread(helper.wait) == 0


async def test_it_runs_on_board_as_the_deadline_nears(site, tmp_path):
    on_board = FUNCTIONS | {"gate": lambda work: b"on board"}
    async with site.vehicle(functions=on_board, overrides={"drop_late": True}) as car:
        (result,) = await car.run([to(CLOUD, bytes(tmp_path / "open"), "gate", cycles=4e9)], 3)
    (tmp_path / "open").touch()
    assert (result.data, result.fallback) == (b"on board", "The deadline drew near.")


async def test_it_runs_on_board_when_a_server_or_the_policy_fails(site):
    async with site.vehicle(functions=FUNCTIONS | {"divide": lambda work: b"mended"}) as car:
        (result,) = await car.run([to(RSU, b"", "divide")], 30)
        assert (result.data, result.fallback) == (
            b"mended",
            "rsu west: divide raised ZeroDivisionError.",
        )
        (result,) = await car.run([to(99)], 30)
        assert result.data == b"cba"
        assert "The policy failed" in result.fallback
    assert "asked to fail" in site.controller.log.read_text()
    assert "1 // len(work.data)" in site.edges["west"].log.read_text()


async def test_it_runs_on_board_after_an_error_of_any_kind(site, monkeypatch):
    async def broken(*_):
        raise UnicodeError("label empty or too long")

    monkeypatch.setattr(Client, "send", broken)
    async with site.vehicle() as car:
        (result,) = await car.run([to(RSU)], 30)
    assert (result.data, result.place, "UnicodeError" in result.fallback) == (b"cba", "local", True)


async def test_it_runs_on_board_with_no_position(site):
    async with site.vehicle(at=(float("nan"), 0.0)) as car:
        (result,) = await car.run([to(RSU)], 30)
    assert (result.data, "no position" in result.fallback) == (b"cba", True)


async def test_errors_are_explicit(site, dead_url):
    gate = threading.Event()
    functions = FUNCTIONS | {"stall": lambda work: bytes(gate.wait())}
    options = {"functions": functions, "queue": 1, "overrides": {"drop_late": True}}
    async with site.vehicle(**options, controller=dead_url) as car:
        with pytest.raises(TaskError, match="ZeroDivisionError"):
            await car.run([to(LOCAL, b"", "divide")], 30)
        for fragment in (to(LOCAL, function="absent"), to(LOCAL, level=4)):
            with pytest.raises(InputError):
                await car.run([fragment], 30)
        stalled = (car.run([to(LOCAL, function="stall")], 0.1) for _ in range(2))
        errors = await asyncio.gather(*stalled, return_exceptions=True)
        gate.set()
    assert list(map(type, errors)) == [DeadlineError, OverloadError]


async def test_the_controller_refuses_a_malformed_ask(site):
    own = {"x_m": 0, "y_m": 0, "cpu_hz": 2e9, "power_w": 6, "tx_power_w": 0.2, "deadline_s": 1}
    lists = {"size_bytes": [1], "cycles": [1], "result_bytes": [0], "level": [0], "content": [-1]}
    async with site.client() as car:
        await car.ask("/v1/place", Ask(**own | lists), Placement)
        for fault in ({"level": [4]}, {"cycles": [1, 1]}, {"cpu_hz": 0.0}, {"x_m": np.nan}):
            with pytest.raises(CallError) as refusal:
                await car.ask("/v1/place", Ask.model_construct(**own | lists | fault), Placement)
            assert refusal.value.reason == "malformed"
