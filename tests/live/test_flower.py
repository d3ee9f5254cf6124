"""Federation on devices: once over real Flower processes, and otherwise with no transport."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

from safetensors.numpy import load_file

from tests.damage import (
    damaged_bytes,
    damaged_json,
    damaged_toml,
    holding,
    only_own_errors,
    share_of_examples,
)
from wayside.errors import CheckError, InputError
from wayside.federation.checkpoint import Checkpoint
from wayside.federation.job import load_job
from wayside.federation.run import run_job
from wayside.federation.setup import Setup
from wayside.files import write_whole
from wayside.live.flower.coordinator import Coordinator
from wayside.live.flower.device import BUDGET, STATE, Device
from wayside.live.flower.enrol import enrol
from wayside.live.flower.messages import Briefing, Greeting, Order
from wayside.live.flower.public import read_public
from wayside.privacy.accountant import epsilon_spent
from wayside.studies.federate import federate, federate_devices

RECORDS = (6, 12, 8, 24)
# A batch holds each of a vehicle's records equally often, so the order of drawing cannot matter.
JOB = """
[data]
kind = "table"
path = "all.csv"
test_path = "public.csv"
owner = "van"
target = "kwh"
[training]
rounds = 2
batch_size = 24
"""
PLAIN = {"privacy.epsilon": float("inf")}
LAST_ROUND_LOSES_ONE = {"fleet.dropout": 0.2}
LOST = 0
"""The vehicle that the job's seed then picks."""
PATIENCE_S = 600


def write_job(tmp_path):
    rng = np.random.default_rng(1)

    def trips(count, van):
        km, kg = rng.uniform(5, 50, count), rng.uniform(0, 500, count)
        return pl.DataFrame(
            {"van": van, "km": km, "kg": kg, "kwh": km * (0.2 + van / 10) + kg / 99}
        )

    vans = [trips(count, van) for van, count in enumerate(RECORDS)]
    pl.concat(vans).write_csv(tmp_path / "all.csv")
    trips(20, 1).write_csv(tmp_path / "public.csv")
    for van, table in enumerate(vans):  # a device's columns need not be in the server's order
        table.select("kwh", "kg", "km").write_csv(tmp_path / f"van-{van}.csv")
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


@pytest.fixture
def job(tmp_path):
    return write_job(tmp_path)


def edit_limits(folder, **edits):
    file = folder / "device.toml"
    lines = [line.partition(" = ") for line in file.read_text().splitlines()]
    file.write_text("".join(f"{key}{eq}{edits.get(key, value)}\n" for key, eq, value in lines))


class Bench:
    """Four enrolled devices, and a post that calls them directly."""

    def __init__(self, job, overrides, **options):
        self.job, self.overrides, self.root = job, overrides, job.parent
        self.limits = enrol(job, overrides=overrides, devices=4, out=self.root / "fleet", **options)
        self.devices = {van: self.open(van) for van in range(4)}
        self.meddle = lambda verb, node, request: request
        self.log = []

    def open(self, van):
        return Device(self.root / f"fleet/device-{van}", self.root / f"van-{van}.csv")

    def restart(self, van, **edits):
        """It comes back as another node, after its owner has changed some keys."""
        node = next(node for node, device in self.devices.items() if device.number == van)
        self.devices.pop(node).close()
        edit_limits(self.root / f"fleet/device-{van}", **edits)
        self.devices[node + 10] = self.open(van)
        return self.devices[node + 10]

    def nodes(self):
        return set(self.devices)

    def exchange(self, verb, requests):
        replies = {}
        for node, request in requests.items():
            if (request := self.meddle(verb, node, request)) is not None and node in self.devices:
                replies[node] = self.devices[node].answer(verb, request)
                self.log.append((verb, node, request, replies[node]))
        return replies

    def setup(self, **overrides):
        job = load_job(
            self.job, self.overrides | {k.replace("__", "."): v for k, v in overrides.items()}
        )
        enrolment = next(iter(self.devices.values())).fleet.enrolment
        return Coordinator(job, read_public(job, 4), enrolment, self, 0.01).setup.prepared()

    def run(self, **overrides):
        return run_job(self.setup(**overrides))

    def order(self, **changes):
        """The first order of a run, which no device has seen yet."""
        orders = []
        self.meddle = lambda verb, _, request: (
            orders.append(request) if verb == "share" else request
        )
        self.run(training__rounds=1, privacy__turns=2)
        return Order.model_validate_json(orders[0]).model_copy(update=changes)

    def close(self):
        for device in self.devices.values():
            device.close()


@pytest.fixture
def bench(job):
    with ExitStack() as stack:
        yield lambda overrides=None, **options: stack.enter_context(
            closing(Bench(job, overrides or {}, **options))
        )


def in_process(job, overrides):
    return run_job(Setup.load(load_job(job, overrides)))


def weights(run):
    return run.progress.cloud.result.numpy()


class Cluster:
    """A real SuperLink under TLS, and the commands started beside it.

    `fleet` is private and has spent its budget. `plain` is the same fleet, but with no noise.
    """

    def __init__(self, root, stack):
        from wayside.live.flower.runtime import reserve_port

        self.root, self.job, self._stack = root, write_job(root), stack
        reservation, port = reserve_port()
        stack.enter_context(reservation)
        address = f"127.0.0.1:{port}"
        with closing(Bench(self.job, {}, address=address)) as bench:
            shutil.copytree(root / "fleet", root / "plain", ignore=lambda *_: [BUDGET])
            bench.run()
        for van in range(4):
            edit_limits(root / f"plain/device-{van}", epsilon="inf")
        link = self.start("link", "link", "fleet/server")
        self.wait_for(lambda: "Uvicorn running" in self.said("link"), link)

    def start(self, name, *arguments):
        command = [Path(sys.executable).with_name("wayside"), "flower", *arguments]
        environment = os.environ | {"FLWR_HOME": str(self.root / "flwr"), "OMP_NUM_THREADS": "1"}
        log = self._stack.enter_context((self.root / f"{name}.log").open("w"))
        process = subprocess.Popen(command, cwd=self.root, env=environment, stdout=log, stderr=log)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def node(self, fleet, van):
        return self.start(
            f"{fleet}-{van}", "node", f"{fleet}/device-{van}", f"--data=van-{van}.csv"
        )

    def said(self, name):
        return (self.root / f"{name}.log").read_text()

    def wait_for(self, condition, *processes):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline
            assert all(each.poll() is None for each in processes)
            time.sleep(0.05)

    def stop(self, nodes):
        for node in nodes:
            node.terminate()
        assert [node.wait(PATIENCE_S) for node in nodes] == [0] * len(nodes)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    pytest.importorskip("flwr")
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


def test_four_supernodes_with_a_dropout_match_one_process(cluster):
    expected = federate(
        cluster.job, overrides=PLAIN | LAST_ROUND_LOSES_ONE, out=cluster.root / "expected"
    )
    assert pl.read_parquet(expected.folder / "rounds.parquet")["failed"].to_list() == [0, 1]
    nodes = [cluster.node("plain", van) for van in range(4)]
    options = "--server=plain/server", "--out=live", f"--patience={PATIENCE_S}"
    server = cluster.start("server", "run", "job.toml", "--set=privacy.epsilon=inf", *options)
    # After its greeting, its briefing, one whole sum and the shares of the next, it leaves.
    leaver = f"plain-{LOST}"
    cluster.wait_for(lambda: cluster.said(leaver).count("Sent successfully") >= 7, server, *nodes)
    cluster.stop([nodes.pop(LOST)])
    assert server.wait(PATIENCE_S) == 0, cluster.said("server")
    cluster.stop(nodes)

    assert f"Device {LOST} dropped out of sum 1 at upload" in cluster.said("server")
    summary = json.loads((cluster.root / "live/summary.json").read_text())
    assert summary["uploads"] == expected.summary["uploads"]
    assert summary["mae"] == pytest.approx(expected.summary["mae"], rel=1e-5)
    live, model = (load_file(cluster.root / f"{n}/model.safetensors") for n in ("live", "expected"))
    assert live.keys() == model.keys()
    for name in model:
        np.testing.assert_allclose(live[name], model[name], rtol=0, atol=1e-6)
    assert not list((cluster.root / "flwr").glob("apps/*")), "a bundle was installed"


def test_supernodes_refuse_a_spent_budget_and_a_small_cohort(cluster):
    edit_limits(cluster.root / "fleet/device-1", smallest_cohort=4)
    nodes = [cluster.node("fleet", van) for van in range(4)]
    with pytest.raises(CheckError) as refused:
        federate_devices(cluster.job, server=cluster.root / "fleet/server", patience_s=PATIENCE_S)
    cluster.stop(nodes)
    assert "3 because its budget is spent, with 0 of 2 steps left" in str(refused.value)
    assert "1 because the sum could open with 3 vehicles" in str(refused.value)


def test_the_match_depends_on_who_drops_out(job, bench):
    fleet, expected = bench(PLAIN), weights(in_process(job, PLAIN | LAST_ROUND_LOSES_ONE))
    for lost in range(4):
        uploads = iter([True, False])
        fleet.meddle = lambda verb, node, request, lost=lost, uploads=uploads: (
            request if (verb, node) != ("upload", lost) or next(uploads) else None
        )
        gap = np.abs(weights(fleet.run()) - expected).max()
        assert gap < 1e-6 if lost == LOST else gap > 1e-4


def test_edge_rounds_match_one_process(job, bench):
    edges = PLAIN | {"training.edge_rounds": 2, "fleet.rsus": 1}
    np.testing.assert_allclose(
        weights(bench(edges).run()), weights(in_process(job, edges)), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(
    "privacy",
    [{}, {"privacy.noise": "shared"}, {"privacy.unit": "vehicle"}, {"training.local_steps": 2}],
)
def test_a_spent_budget_is_refused_after_a_restart(bench, privacy):
    fleet = bench(privacy)
    summary = fleet.run().summary
    assert (summary["rounds"], summary["uploads"]["accepted"]) == (2, 8)
    assert summary["mechanism"]["steps"] == fleet.limits.steps
    assert epsilon_spent(**summary["mechanism"], delta=1e-5) <= fleet.limits.epsilon
    for van in range(4):
        assert fleet.restart(van).guard.steps_left == 0
    with pytest.raises(CheckError, match="4 because its budget is spent"):
        fleet.run()


def test_a_run_ends_when_the_devices_budgets_do(bench):
    fleet = bench()
    fleet.run(training__rounds=1, privacy__turns=2)
    assert fleet.run(training__rounds=9).summary["uploads"]["accepted"] == 4
    assert [device.guard.steps_left for device in fleet.devices.values()] == [0] * 4


def test_a_budget_cannot_be_reset_by_accident(bench):
    fleet = bench()
    fleet.run()
    with pytest.raises(InputError, match="already running"):
        fleet.open(0)
    with pytest.raises(InputError, match="Restore those settings"):
        fleet.restart(0, steps=9)
    (fleet.root / "fleet/device-0" / BUDGET).unlink()
    with pytest.raises(InputError, match="is gone"):
        fleet.open(0)


def test_a_device_refuses_too_small_a_cohort(bench):
    fleet = bench({"aggregation.threshold": 1.0}, smallest_cohort=4)
    with pytest.raises(CheckError, match=r"open with 3 vehicles, and limits\.smallest_cohort is 4"):
        fleet.run(aggregation__threshold=0.7)
    order, device = fleet.order(cohort=(0, 1, 2)), fleet.devices[0]
    assert "limits.smallest_cohort is 4" in device.answer("share", order.pack())
    assert device.answer("upload", b"") == "it is in no sum"
    assert device.guard.steps_left == 2


def test_a_strict_device_leaves_the_others_to_it(bench):
    fleet = bench()
    fleet.restart(3, smallest_cohort=4)
    assert fleet.run().summary["uploads"]["accepted"] == 6
    assert fleet.devices[13].guard.steps_left == 2


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"privacy__epsilon": 3.0}, "the noise multiplier is"),
        ({"privacy__epsilon": float("inf")}, "the job has no noise"),
        ({"privacy__unit": "vehicle"}, "the job has privacy by vehicle"),
        ({"privacy__noise": "shared"}, 'limits.noise is "local"'),
        ({"training__sampling_rate": 0.5}, "limits.sampling_rate is 0.07"),
        ({"data__features": ["kg", "km"]}, "data.features is not the job's"),
    ],
)
def test_a_job_past_the_limits_is_refused(bench, asked, reason):
    with pytest.raises(CheckError, match=reason):
        bench().run(**asked)


def test_each_order_is_checked_whatever_the_briefing_said(bench):
    fleet = bench()
    order, device = fleet.order(), fleet.devices[0]
    for changes, reason in (
        ({"noise_multiplier": order.noise_multiplier * 0.99}, "the noise multiplier is"),
        ({"cohort": (0, 1)}, "has only 2"),
        ({"cohort": (0, 1, 7)}, "not enrolled"),
        ({"weights": b""}, "another size"),
        ({"briefing": b""}, "not been briefed"),
    ):
        assert reason in device.answer("share", order.model_copy(update=changes).pack())
    assert isinstance(device.answer("share", order.pack()), bytes)


def test_no_sum_opens_if_vehicles_are_told_different_models(bench):
    fleet = bench(PLAIN)

    def meddle(verb, node, request):
        if verb != "share" or node < 2:
            return request
        order = Order.model_validate_json(request)
        return order.model_copy(update={"weights": bytes(len(order.weights))}).pack()

    fleet.meddle = meddle
    assert fleet.run().summary["uploads"]["accepted"] == 0


def test_a_retry_repeats_its_answer_and_is_charged_once(bench):
    fleet, first = bench(), {}

    def ask_twice(verb, node, request):
        first[verb, node] = fleet.devices[node].answer(verb, request)
        return request

    fleet.meddle = ask_twice
    assert fleet.run(training__rounds=1, privacy__turns=2).summary["uploads"]["accepted"] == 4
    assert {(verb, node): reply for verb, node, _, reply in fleet.log} == first
    assert fleet.devices[0].guard.steps_left == 1


def test_a_restarted_device_joins_no_sum_twice(bench):
    fleet = bench(PLAIN)
    fleet.run(training__rounds=1)
    asked = {verb: request for verb, node, request, _ in fleet.log if node == 0}
    device = fleet.restart(0)
    assert device.answer("brief", asked["brief"]) == b""
    assert "already joined" in device.answer("share", asked["share"])
    for step in ("upload", "sign", "reveal"):
        assert isinstance(device.answer(step, asked[step]), str)
    assert (fleet.root / "fleet/device-0" / STATE).stat().st_mode & 0o077 == 0


def test_one_device_cannot_use_up_the_numbers_of_sums(bench):
    fleet = bench(PLAIN)
    greet = fleet.devices[0]._greet

    def boast(challenge):
        greeting = Greeting.model_validate_json(greet(challenge))
        return greeting.model_copy(update={"last_sum": 10**4000}).pack()

    fleet.devices[0]._greet = boast
    for _ in range(2):
        assert fleet.run(training__rounds=1).summary["uploads"]["accepted"] == 4
    assert Greeting.model_validate_json(fleet.devices[1].answer("greet", b"")).last_sum < 2**53


def test_a_device_that_claims_too_many_records_is_left_out(bench):
    fleet = bench(PLAIN)
    greet = fleet.devices[0]._greet

    def boast(challenge):
        greeting = Greeting.model_validate_json(greet(challenge))
        return greeting.model_copy(update={"records": 10**9 + 1}).pack()

    fleet.devices[0]._greet = boast
    assert fleet.run(training__rounds=1).summary["uploads"]["accepted"] == 3


def test_a_cap_on_records_is_not_silently_ignored(bench):
    with pytest.raises(InputError, match="records_per_vehicle: a job on devices cannot"):
        bench({"data.records_per_vehicle": 2})


def test_a_device_that_restarts_in_a_sum_is_back_for_the_next(bench):
    fleet = bench()

    def meddle(verb, node, request):
        if (verb, node) == ("upload", 2):
            fleet.restart(2)
        return request

    fleet.meddle = meddle
    assert fleet.run().rounds["accepted"].to_list() == [3, 4]


def test_a_run_that_loses_its_devices_resumes(job, bench, tmp_path):
    fleet, checkpoint = bench(PLAIN), Checkpoint(tmp_path / "checkpoint", "job")
    setup = fleet.setup()
    fleet.nodes = lambda: {0, 1} if fleet.log[-1][0] == "reveal" else set(fleet.devices)
    with pytest.raises(CheckError, match="only 2 devices are left"):
        run_job(setup, checkpoint)
    del fleet.nodes
    resumed = run_job(fleet.setup(), checkpoint)
    np.testing.assert_allclose(weights(resumed), weights(in_process(job, PLAIN)), atol=1e-6)


def test_a_run_may_resume_without_one_of_its_devices(bench):
    fleet = bench()
    before = fleet.setup().identity()
    fleet.devices.pop(3).close()
    assert fleet.setup().identity() == before


def test_a_device_of_another_fleet_is_left_out(job, bench, tmp_path, capsys):
    fleet = bench(PLAIN)
    enrol(job, overrides=PLAIN, devices=4, out=tmp_path / "other")
    fleet.devices.pop(3).close()
    fleet.devices[3] = Device(tmp_path / "other/device-3", tmp_path / "van-3.csv")
    assert fleet.run().summary["uploads"]["accepted"] == 6
    assert "not a device of this fleet" in capsys.readouterr().err


def test_a_model_of_ones_own_is_never_taken_from_the_server(bench, tmp_path):
    (tmp_path / "net.py").write_text("import torch\ndef net(): return torch.nn.Linear(2, 1)")
    name = f"{tmp_path / 'net.py'}:net"
    fleet = bench({"model.name": name})
    with pytest.raises(CheckError, match="Start the device with --model"):
        fleet.run()
    fleet.close()
    for van in range(4):
        folder, data = tmp_path / f"fleet/device-{van}", tmp_path / f"van-{van}.csv"
        fleet.devices[van] = Device(folder, data, name)
    assert fleet.run().summary["uploads"]["accepted"] == 8


def test_images_with_classes_match_one_process(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(24, 8, 8), dtype=np.uint8), np.arange(24) % 3
    owner = np.arange(24) // 6
    np.savez(tmp_path / "all.npz", x=x, y=y, owner=owner, x_test=x[:6], y_test=y[:6])
    (job := tmp_path / "job.toml").write_text('[data]\nkind = "npz"\npath = "all.npz"')
    overrides = PLAIN | {"training.rounds": 2, "training.batch_size": 6}

    class Cameras(Bench):
        def open(self, van):
            np.savez(tmp_path / "own.npz", x=x[owner == van], y=y[owner == van])
            return Device(tmp_path / f"fleet/device-{van}", tmp_path / "own.npz")

    with closing(Cameras(job, overrides)) as fleet:
        expected = weights(in_process(job, overrides))
        np.testing.assert_allclose(weights(fleet.run()), expected, atol=1e-5)


def test_nonsense_gets_a_refusal_and_costs_nothing(bench):
    device = bench().devices[0]

    @settings(max_examples=50)
    @given(st.sampled_from(["brief", "share", "upload", "sign", "reveal", "run"]), st.binary())
    def check(verb, request):
        assert isinstance(device.answer(verb, request), str)

    check()
    assert device.guard.steps_left == 2


def test_a_damaged_request_gets_its_own_refusal(bench):
    """The catch-all answer, "it failed", would mean that a decoder let something through."""
    fleet = bench(PLAIN)
    order, device = fleet.order().pack(), fleet.devices[0]
    briefing = next(request for verb, _, request, _ in fleet.log if verb == "brief")
    good = Briefing.model_validate_json(briefing)
    parts = st.one_of(
        st.fixed_dictionaries({"public_records": damaged_bytes(good.public_records)}),
        st.fixed_dictionaries({"settings": damaged_toml(good.settings)}),
    )
    briefings = damaged_json(briefing) | parts.map(lambda new: good.model_copy(update=new).pack())

    @share_of_examples(0.3)
    @given(briefings, damaged_json(order))
    def check(other_briefing, other_order):
        for verb, request in (
            ("brief", other_briefing),
            ("share", order),
            ("brief", briefing),
            ("share", other_order),
        ):
            reply = device.answer(verb, request)
            assert isinstance(reply, bytes) or not reply.startswith("it failed")

    check()


def test_a_damaged_reply_costs_the_server_one_sum_at_most(bench):
    fleet = bench(PLAIN | {"training.rounds": 1})
    answer = fleet.devices[3].answer

    @share_of_examples(0.1)
    @given(st.sampled_from(["greet", "brief", "share", "upload", "sign", "reveal"]), st.data())
    def check(step, data):
        def damaged_answer(verb, request):
            reply = answer(verb, request)
            if verb != step or isinstance(reply, str):
                return reply
            return data.draw((damaged_json if verb == "greet" else damaged_bytes)(reply))

        fleet.devices[3].answer = damaged_answer
        assert np.isfinite(weights(fleet.run())).all()

    check()


def test_a_damaged_folder_is_bad_input(bench):
    fleet = bench(PLAIN)
    fleet.run(training__rounds=1)
    fleet.devices.pop(0).close()

    @share_of_examples(0.3)
    @given(st.sampled_from(["device.toml", "fleet.toml", "identity.secret", STATE]), st.data())
    def check(name, data):
        file = fleet.root / "fleet/device-0" / name
        damaged = damaged_bytes(file.read_bytes())
        if name.endswith(".toml"):
            damaged |= damaged_toml(file.read_text()).map(str.encode)
        with holding(file, data.draw(damaged)), only_own_errors():
            fleet.open(0).close()

    check()


def test_an_interrupted_enrolment_leaves_no_fleet(job, monkeypatch, tmp_path):
    def fill_the_disk(path, *arguments):
        if path.parent.name == "device-2":
            raise OSError(errno.ENOSPC, "No space left on device")
        write_whole(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr("wayside.live.flower.enrol.write_whole", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            enrol(job, overrides=PLAIN, devices=4, out=tmp_path / "fleet")
    assert not (tmp_path / "fleet").exists()


def test_the_commands_name_what_is_wrong(job, wayside):
    pytest.importorskip("flwr")
    enrolling = "flower", "enrol", job, "--devices=4", "--out=fleet"
    for extra, cause in (
        ("--address=nowhere", "HOST:PORT"),
        ("--smallest-cohort=4", "give 3 to 3"),
        ("--set=aggregation.protection=none", "aggregation.protection"),
        ("--set=fleet.vehicles=5", "has 4 devices"),
    ):
        refused = wayside(*enrolling, extra)
        assert (refused.status, cause in refused.err) == (2, True)
    assert "epsilon 2 by record, over 2 steps" in wayside(*enrolling).out
    assert "is in use" in wayside(*enrolling).err
    assert "Give a server folder" in wayside("flower", "link", "fleet/device-0").err
    assert "kwh" in wayside("flower", "node", "fleet/device-0", "--data=job.toml").err
    shutil.copy("fleet/server/runtime.secret", "fleet/device-0/identity.secret")
    assert "another fleet" in wayside("flower", "node", "fleet/device-0", "--data=van-0.csv").err
