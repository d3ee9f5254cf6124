"""The controller's picture of the network, and the edge's cache, against the simulator's."""

from functools import cache

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from tests.live.site import write_scenario
from wayside.crypto.certificates import Authority, Role, Trust
from wayside.live import cache as live_cache
from wayside.live import slots
from wayside.live.messages import Ask, Report
from wayside.live.network import Network
from wayside.live.service import RefusalError
from wayside.live.work import Work
from wayside.policies.baselines import Always
from wayside.policies.registry import BUILT_IN
from wayside.policies.running import simulate
from wayside.scenario.stage import Stage, load_scenario
from wayside.sim.simulation import Simulation
from wayside.sim.targets import CLOUD, OTHER_RSU, RSU, UAV

AUTHORITY = Authority.generate(1e9)


@cache
def peer(role, name):
    der = AUTHORITY.issue(Role(role), name, 1e9, 1)[1].public_bytes(Encoding.DER)
    return Trust(AUTHORITY.certificate, AUTHORITY.revocations((), 0, 1e9)).identify(der, 1e9)


def beat(network, role, name, now_s=0.0, **changes):
    usual = {"session": peer(role, name).serial % 2**50, "url": "https://edge", "state": "ready"}
    load = {"cpu_hz": 6e9, "free_in_s": [0] * 6, "busy_s": 0}
    report = Report(**usual | load | {"whole": False, "stored": [], "evicted": []} | changes)
    return network.roster.hear(peer(role, name), report, now_s)


def look(network, now_s=0.0, vehicle="car", **changes):
    own = {"x_m": 0, "y_m": 0, "cpu_hz": 2e9, "power_w": 6, "tx_power_w": 0.2, "deadline_s": 1}
    lists = {"size_bytes": [1e5], "cycles": [6e8], "result_bytes": [0], "level": [0]}
    ask = Ask(**own | lists | {"content": [7]} | changes)
    numbers = slots._laid_out(ask, network.row_of(vehicle, now_s), now_s)
    return network.observe(numbers, ask.content, 1, now_s)


@pytest.fixture
def road(tmp_path):
    def network(**overrides):
        made = Network(Stage.load(write_scenario(tmp_path), overrides), 100, 0)
        beat(made, "rsu", "west"), beat(made, "rsu", "east"), beat(made, "cloud", "cloud")
        return made

    return network


@pytest.mark.parametrize("seed", range(5))
def test_a_policy_sees_and_decides_as_in_the_simulator(seed):
    """A run's first task finds the servers idle, as their heartbeats have them here."""
    settings = {"vehicles.v2v": False, "duration_s": 5.0, "slot_s": 1e-4, "uavs.count": 0}
    stage = Stage.load("city", settings)
    expected = Simulation(stage, seed).next_slot()
    task, own = expected.tasks[0], expected.servers[expected.routes[0].server]
    network = Network(stage, 1000, seed)
    for site in stage.sites.ids:
        beat(network, "rsu", site)
    beat(network, "cloud", "cloud", cpu_hz=12e9, free_in_s=[0] * 16)
    seen = look(
        network,
        expected.slot.now_s,
        stage.trace.vehicle_ids[stage.trace.stint_vehicle[task.vehicle]],
        cpu_hz=own.cpu_hz,
        perturbations_left=int(task.perturbations_left),
        **{name: task[name] for name in ("x_m", "y_m", "deadline_s", "waited_s")},
        **{
            name: expected.of_fragment(name).tolist()
            for name in ("size_bytes", "cycles", "result_bytes", "level", "content")
        },
    )
    for table in ("tasks", "fragments", "routes", "servers"):
        ours, theirs = getattr(seen.copy(), table), getattr(expected.copy(), table)
        for name in theirs.dtype.names:
            assert ours[name] == pytest.approx(theirs[name]), (table, name)
    for make in BUILT_IN.values():
        np.testing.assert_equal(make().decide(seen), make().decide(expected))


def test_a_placement_counts_as_load_until_a_heartbeat_corrects_it(road):
    network = road()
    beat(network, "rsu", "west", free_in_s=[0.0])
    slots._book(network, look(network), RSU)
    on_its_way = look(network, 0.001)
    assert on_its_way.of_server("senders")[0, RSU] == 1
    assert on_its_way.of_server("incoming_s")[0, RSU] == pytest.approx(0.1)
    landed = look(network, 0.02)  # 0.8 Mbit at 100 Mbit/s, and then 0.1 s on the core
    assert landed.of_server("senders")[0, RSU] == landed.of_server("incoming")[0, RSU] == 0
    assert landed.queue_s[0, [RSU, OTHER_RSU]] == pytest.approx([0.008 + 0.1 - 0.02, 0])
    beat(network, "rsu", "west", 0.03, free_in_s=[0.5])
    assert look(network, 0.03).queue_s[0, RSU] == pytest.approx(0.5)


def test_an_upload_that_never_comes_is_forgotten(road):
    network = road()
    slots._book(network, look(network, size_bytes=[1e15], cycles=[1e15]), RSU)
    network.control(1.0)
    assert look(network, 30.0).of_server("incoming")[0, RSU] == 1
    later = look(network, 31.0)
    assert later.of_server("senders")[0, RSU] == later.of_server("incoming")[0, RSU] == 0
    beat(network, "rsu", "west", 31.1)
    assert look(network, 31.1).queue_s[0, RSU] == 0


def test_a_silent_or_full_server_is_out_of_reach(road):
    network = road()
    assert look(network).mask[0, [RSU, OTHER_RSU, CLOUD]].all()
    east = beat(network, "rsu", "east", 2.0, state="full")
    beat(network, "cloud", "cloud", 2.0)
    network.roster.drop_silent(2.0)
    assert not look(network, 2.0).mask[0, 1:].any()
    assert network.locate("car", 150, 0, 2.0) == east.listing.session  # though west is nearer
    assert look(network, 2.0, x_m=150).mask[0, [RSU, OTHER_RSU, CLOUD]].tolist() == [0, 0, 1]


def test_caches_are_known_from_heartbeats(road):
    network = road()
    beat(network, "rsu", "east", stored=[7, 8])
    assert np.flatnonzero(look(network).cached).tolist() == [OTHER_RSU]
    assert not look(network, level=[1]).cached.any()
    beat(network, "rsu", "east", evicted=[7])
    assert not look(network).cached.any()
    beat(network, "rsu", "east", whole=True)
    assert not look(network, content=[8]).cached.any()


@pytest.mark.parametrize(("association", "loads"), [("nearest", [8, 0]), ("balanced", [4, 4])])
def test_vehicles_in_reach_of_two_rsus_are_balanced(road, association, loads):
    network = road(**{"rsus.association": association})
    for number in range(8):
        look(network, vehicle=str(number), x_m=150)
    network.control(0.1)
    sessions = [network.locate(str(number), 150, 0, 0.1) for number in range(8)]
    assert [sessions.count(session) for session in list(network.roster.members)[:2]] == loads


def test_a_uav_is_sent_to_a_crowd_and_called_back(road):
    network = road(**{"uavs.count": 2, "uavs.threshold": 2, "uavs.speed_mps": 100.0})
    uav, orders, usable = beat(network, "uav", "kite"), [], []
    for now_s in map(float, range(25)):
        for number in range(3 if now_s < 8 else 0):
            network.locate(str(number), 400, 0, now_s)
        network.control(now_s)
        orders.append(network.roster.orders_for(uav))
        usable.append(look(network, now_s, x_m=400).mask[0, UAV])
    # 3 s of patience each way, 4 s of flight, and 10 s until the silent are forgotten.
    assert orders == [None] * 3 + ["east"] * 18 + [None] * 4
    assert usable == [False] * 7 + [True] * 14 + [False] * 4


def test_a_server_needs_a_place_and_a_session_of_its_own(road):
    network = road()
    for role, name, changes in [
        ("rsu", "north", {}),
        ("uav", "kite", {}),
        ("rsu", "west", {"session": 5}),
        ("rsu", "east", {"session": next(iter(network.roster.members))}),
    ]:
        with pytest.raises(RefusalError):
            beat(network, role, name, **changes)


def test_a_vehicle_cannot_hold_a_servers_session(road):
    network = road()
    session = beat(network, "rsu", "west", state="leaving").listing.session
    beat(network, "vehicle", "car", session=session)
    assert (
        beat(network, "rsu", "west").peer.name
        == network.roster.members[session].peer.name
        == "west"
    )
    with pytest.raises(RefusalError):
        beat(network, "vehicle", "car", session=session)


def test_the_rows_of_silent_vehicles_are_lent_again(road):
    network = road()
    assert len({network.row_of(f"car{number}", 0.0) for number in range(100)}) == 100
    with pytest.raises(RefusalError):
        network.row_of("late", 1.0)
    network.control(11.0)
    assert network.row_of("late", 11.0) in range(100)


@pytest.mark.parametrize("holds", ["results", "inputs"])
@pytest.mark.parametrize("eviction", ["lru", "value"])
def test_the_cache_hits_where_the_simulator_does(holds, eviction):
    kind = {
        "name": "tile",
        "size_kb": [1, 3],
        "megacycles": [1, 2],
        "deadline_s": 1,
        "contents": 60,
    }
    settings = {"cache.holds": holds, "cache.eviction": eviction, "rsus.cache_mb": 0.02}
    lone = {"mobility.road.vehicles": 1, "mobility.road.length_m": 100, "rsus.count": 1}
    steady = {"workload.types": [kind], "workload.arrivals": "periodic", "duration_s": 400.0}
    stage, drawn = Stage.load("highway", settings | lone | steady | {"workload.rate_hz": 1}), []
    simulate(stage, Always(RSU), retired=lambda _, fragments: drawn.extend(fragments.copy()))
    cache, hits = live_cache.WorkCache(stage.scenario, 20_000), []
    works = {f.content: Work("f", bytes([f.content]) * int(f.size_bytes), f.cycles) for f in drawn}
    for content in sorted(works):
        cache._row(works[content].digest)  # ties go by number, so number them alike
    for work in (works[fragment.content] for fragment in drawn):
        hits.append(cache.request(work) is not None)
        cache.store(work, work.data)
        assert sum(map(len, cache.held.values())) == cache.used_bytes <= 20_000
    assert hits == [fragment.cache_hit for fragment in drawn]
    assert 0.1 < np.mean(hits) < 0.9


def test_the_cache_tracks_a_bounded_number_of_contents(monkeypatch):
    monkeypatch.setattr(live_cache, "MAX_CACHED", 8)
    monkeypatch.setattr(live_cache, "_ROWS", 16)
    cache, favourite = live_cache.WorkCache(load_scenario("city"), 700), Work("f", b"often", 1)
    cache.store(favourite, b"kept")
    for number in range(200):
        cache.store(Work("f", b"%d" % number, 1), b"")
        assert cache.request(favourite) == b"kept"
    assert (len(cache.held), len(cache._rows)) == (7, 16)
