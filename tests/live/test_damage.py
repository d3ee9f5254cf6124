"""Damaged requests, replies and credentials. The servers are called in process, with no sockets."""

import asyncio
import json
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.damage import damaged_bytes, damaged_json, holding, only_own_errors, share_of_examples
from tests.live.functions import FUNCTIONS
from tests.live.site import write_scenario
from wayside.crypto import sealing
from wayside.errors import InputError
from wayside.live import authority, client, messages
from wayside.live.controller import Controller
from wayside.live.credentials import Credentials
from wayside.live.edge import Edge
from wayside.live.position import Degrees, locate
from wayside.live.tasks import Fragment
from wayside.live.vehicle import Vehicle
from wayside.scenario.stage import Stage

ASK = {"x_m": 9, "y_m": 0, "cpu_hz": 2e9, "power_w": 6, "tx_power_w": 0.2, "deadline_s": 1}
ASK |= {"waited_s": 0, "backlog_s": 0, "unsent_bytes": 0, "perturbations_left": 1}
ASK |= {"size_bytes": [1e5, 1], "cycles": [1e8, 1], "result_bytes": [9, 0]}
ASK |= {"level": [0, 3], "content": [7, -1]}
REPORT = {"session": 5, "url": "https://127.0.0.1", "state": "ready", "cpu_hz": 6e9, "busy_s": 0}
REPORT |= {"free_in_s": [0, 1], "whole": False, "stored": [7], "evicted": [8]}
JOB = {"function": "reverse", "level": 0, "perturbed": False, "cycles": 1e6, "result_bytes": 0}
JOB |= {"time_left_s": 9, "admit": True, "digest": None}
ODD_NAME = 'a"} 1 \\n [bold]é'


def encoded(message):
    return json.dumps(message).encode()


async def call(service, caller, method, target, body=b""):
    path, _, query = target.partition("?")
    scope = {"type": "http", "method": method, "path": path, "query_string": query.encode()}
    scope |= {"headers": [(b"content-type", b"application/json")]}
    scope |= {"state": {"certificate": caller.holder.der}}
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    async with asyncio.timeout(60):
        await service(scope, receive, send)
    return sent[0]["status"], b"".join(each.get("body", b"") for each in sent)


def check_answer(status, body):
    """It is served, or refused as the caller's fault, in words that are fit for a log."""
    if status != 200:
        refusal = messages.Refusal.model_validate_json(body)
        assert 400 <= status < 500 or refusal.reason in ("overloaded", "relay"), refusal
        assert refusal.detail.isprintable()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    names = {"controller": "main", "rsu": "west", "uav": "kite", "cloud": ODD_NAME}
    names |= {"vehicle": "car", "monitor": "watch", "authority": "own"}
    held = {
        role: Credentials(authority.issue(folder / "trusted", role, name, folder / role))
        for role, name in names.items()
    }
    stage = Stage.load(write_scenario(folder), {"uavs.count": 1, "slot_s": 1e-4})
    with asyncio.Runner() as runner:
        yield SimpleNamespace(folder=folder, stage=stage, run=runner.run, **held)


@pytest.fixture(scope="module")
def controller(world):
    return Controller(world.stage, world.controller, "greedy", 10, 0)


@given(st.data())
def test_the_controller_serves_or_refuses_and_goes_on(world, controller, data):
    revocations = {"pem": world.vehicle.trust.revocations.decode()}
    reporters = {5: world.rsu, 6: world.uav, 7: world.cloud, 8: world.vehicle}
    calls = [
        (world.vehicle, "POST", "/v1/place", ASK),
        (world.vehicle, "POST", "/v1/position", {"x_m": 0, "y_m": 0}),
        (world.authority, "PUT", "/v1/revocations", revocations),
        *((each, "POST", "/v1/report", REPORT | {"session": n}) for n, each in reporters.items()),
    ]
    caller, method, path, good = data.draw(st.sampled_from(calls + calls[:1] * 3))
    body, query = data.draw(damaged_json(encoded(good))), data.draw(st.text())
    for request in (
        (caller, method, path, body),
        (world.vehicle, "GET", f"/v1/servers?session={query}"),
        (world.monitor, "GET", "/v1/status"),
        (world.vehicle, "POST", "/v1/place", encoded(ASK)),
    ):
        check_answer(*world.run(call(controller.service, *request)))
    controller.network.control(controller._slots.now_s)


def test_text_that_is_no_unicode_is_refused(world, controller):
    put = call(controller.service, world.authority, "PUT", "/v1/revocations", b'{"pem": "\\ud800"}')
    assert world.run(put)[0] == 422


def test_a_name_stays_a_label_in_the_metrics(world):
    service = Controller(world.stage, world.controller, "greedy", 1, 0).service
    world.run(call(service, world.cloud, "POST", "/v1/report", encoded(REPORT)))
    _, text = world.run(call(service, world.monitor, "GET", "/metrics"))
    families = {each.name: each for each in text_string_to_metric_families(text.decode())}
    (sample,) = families["wayside_server_usable"].samples
    assert (sample.labels["name"], sample.value) == (ODD_NAME, 1)


@pytest.fixture(scope="module")
def edge(world):
    async def no_server(session):
        raise client.CallError("misaddressed", "It is not listed.")

    made = Edge(world.stage.scenario, world.rsu, {"reverse": FUNCTIONS["reverse"]}, 4)
    made._client = SimpleNamespace(server=no_server)
    with closing(made.cores):
        yield made


@given(damaged_json(encoded(JOB)), st.data())
def test_an_edge_server_serves_or_refuses(world, edge, job, data):
    car, session = world.vehicle, edge._opener.session
    envelope, reply_key = sealing.seal(
        job + b"\nabc", car.key, car.holder, world.rsu.holder, session, time.time()
    )
    if (damaged := data.draw(damaged_bytes(envelope))) != envelope:
        for path in ("/v1/run", "/v1/relay"):
            status, body = world.run(call(edge.service, car, "POST", path, damaged))
            assert status != 200
            check_answer(status, body)
    status, body = world.run(call(edge.service, car, "POST", "/v1/run", envelope))
    check_answer(status, body)
    if status == 200:
        done, result = messages.unframed(messages.Done, reply_key.open(body))
        assert done.failure or result.startswith(b"cba")


@share_of_examples(0.5)
@given(st.data())
def test_a_vehicle_gets_its_result_whatever_the_servers_answer(world, data):
    listing = {"session": 5, "url": "https://127.0.0.1", "certificate": world.rsu.holder.der.hex()}
    placement = {"server": [5], "relay": [0], "speed": [1], "admit": [True], "cached": [False]}
    replies = {
        "servers": {"revocations": 0, "servers": [listing], "crs": "EPSG:32630"},
        "position": {"revocations": 1, "rsu": 5},
        "revocations": {"pem": world.vehicle.trust.revocations.decode()},
        "place": {"revocations": 0, **placement},
        "run": {"failure": None, "cache_hit": False, "service_s": 0.1},
        "refusal": {"reason": "overloaded", "detail": "The queue is full."},
    }
    wrong = data.draw(st.sampled_from(list(replies)))
    replies = {call: encoded(reply) for call, reply in replies.items()}
    replies[wrong] = data.draw(damaged_json(replies[wrong]))
    opener = sealing.Opener(world.rsu.key, world.rsu.holder, world.rsu.trust)
    opener.session = 5

    async def answer(_, method, url, name, body, media):
        call = url.rpartition("/")[2].partition("?")[0]
        if call != "run":
            return replies.get(call, b"")
        if wrong == "refusal":
            raise client._refusal(url, 503, replies[wrong])
        return opener.open(body, time.time()).reply_key.seal(replies[call] + b"\ncba")

    async def drive():
        options = {"controller": "https://127.0.0.1", "position": lambda: Degrees(53.4, -2.9)}
        async with Vehicle(
            world.stage.scenario, world.folder / "vehicle", FUNCTIONS, **options
        ) as car:
            return await car.run([Fragment("reverse", b"abc", 1e6, level=1)], 60)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client.Client, "_request", answer)
        (result,) = world.run(drive())
    assert result.data.endswith(b"cba")
    assert (result.fallback or "").isprintable()


@st.composite
def damaged_pem(draw, good):
    first, *lines, last = good.splitlines()
    der = draw(damaged_bytes(b64decode(b"".join(lines))))
    return draw(st.just(b"\n".join([first, b64encode(der), last, b""])) | damaged_bytes(good))


@given(st.data())
def test_damaged_credentials_are_bad_input(world, data):
    file = data.draw(st.sampled_from(sorted(world.monitor.folder.glob("*.pem"))))
    with holding(file, data.draw(damaged_pem(file.read_bytes()))):
        world.monitor.reread_revocations()
        with only_own_errors():
            assert Credentials(file.parent).holder == world.monitor.holder
    assert world.monitor.trust.number == 0


@share_of_examples(0.3)
@given(st.data())
def test_a_damaged_authority_issues_nothing_unusable(tmp_path_factory, data):
    root = tmp_path_factory.mktemp("authority")
    issuing = root / "trusted", "vehicle", "car", root / "car"
    authority.issue(*issuing)
    file = data.draw(st.sampled_from(sorted(root.glob("trusted/**/*.pem"))))
    file.write_bytes(data.draw(damaged_pem(file.read_bytes())))
    with suppress(InputError):
        authority.issue(*issuing)
    assert Credentials(root / "car").holder.name == "car"
    with suppress(InputError):
        authority.revoke(*issuing[:3])


def test_degrees_are_projected_and_never_taken_for_metres(world, tmp_path):
    # On the central meridian of its zone, a fix lies 500 km east of the origin.
    here = locate(lambda: Degrees(latitude=45, longitude=-3), "EPSG:32630")
    assert (here.x_m, here.y_m) == pytest.approx((500_000, 0.9996 * 4_984_944.4), abs=1)
    with pytest.raises(client.CallError, match="trace is in degrees"):
        locate(lambda: Degrees(45, -3), None)

    fixes = "".join(f"{t},bus,{45 + t / 1e4},-3\n" for t in range(9))
    (tmp_path / "trace.csv").write_text("time,id,latitude,longitude\n" + fixes)
    (tmp_path / "bus.toml").write_text('mobility.trace = "trace.csv"\nrsus.count = 1')
    service = Controller(Stage.load(tmp_path / "bus.toml"), world.controller, "rsu", 1, 0).service
    assert b'"EPSG:32630"' in world.run(call(service, world.vehicle, "GET", "/v1/servers"))[1]
    for position, status in ((here.model_dump(), 200), ({"x_m": 45, "y_m": -3}, 422)):
        for path, body in (("/v1/position", position), ("/v1/place", ASK | position)):
            assert world.run(call(service, world.vehicle, "POST", path, encoded(body)))[0] == status
