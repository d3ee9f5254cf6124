"""Playing a scenario's tasks through real vehicles' clients, against servers in other processes."""

import asyncio
import gc
import math
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from uvicorn.loops.auto import auto_loop_factory

from wayside import config
from wayside.crypto.certificates import Role
from wayside.errors import CheckError
from wayside.live.authority import issue
from wayside.live.client import Client
from wayside.live.credentials import Credentials
from wayside.live.messages import Status
from wayside.live.server import tune_process
from wayside.live.tasks import Fragment, TaskError
from wayside.live.testbed.air import Air
from wayside.live.testbed.calibration import Calibration, stints_in_run
from wayside.live.testbed.hashing import FUNCTION, Hashing
from wayside.live.testbed.processes import Process
from wayside.live.vehicle import Vehicle
from wayside.live.work import Work
from wayside.progress import Advance, progress
from wayside.sim.rules import TIME_TOLERANCE_S
from wayside.sim.world import node_of

_ENLISTING_S = 30.0
_SETTLING_S = 1.5  # for the first vehicles to connect, one after another
_LEAD_S = 0.25
_KEY_BYTES = 16


class Replay:
    """One run, which leaves its measurements in `air.tasks` and `air.fragments`."""

    def __init__(self, calibration: Calibration, air: Air, folder: Path) -> None:
        self._calibration, self._stage, self._air = calibration, calibration.stage, air
        self._folder, self._servers = folder, list[Process]()
        self.fallbacks = 0
        self.lags_s: list[float] = []
        """How late each task was released, which shows how busy the machine was."""
        fragments, release_s = air.fragments, air.tasks["release_s"]
        # The simulator decides a task that is released on a slot's very boundary at once. No real
        # request is that quick, so such a task is announced early. It cannot start any sooner.
        on_boundary = air.tasks["decided_s"] - release_s < TIME_TOLERANCE_S
        self._asked_s = release_s - on_boundary * min(_LEAD_S, self._stage.scenario.slot_s / 2)
        contents = fragments["content"]
        contents = np.where(contents >= 0, contents, -1 - np.arange(len(fragments)))
        self._first_value = np.unique(contents, return_inverse=True)[1]
        values = len(fragments) + math.ceil(fragments["size_bytes"].max() / 4)
        self._values = np.random.default_rng(0).random(values, np.float32)
        self._task_of: dict[tuple[int, bytes], int] = {}  # by a fragment's vehicle and first bytes

    def run(self, policy: str, seed: int) -> None:
        """Start the servers, play every task, and stop them."""
        with ExitStack() as stack:
            url = self._start_servers(stack, policy, seed)
            vehicles = {stint: self._vehicle(stint, url) for stint in stints_in_run(self._stage)}
            with (
                progress("Replaying", len(self._air.tasks)) as advance,
                asyncio.Runner(loop_factory=auto_loop_factory()) as runner,
            ):
                runner.run(self._play(vehicles, url, advance))
            for server in self._servers:
                server.check_alive()
                server.child.terminate()  # all at once, before each is waited for

    def _start_servers(self, stack: ExitStack, policy: str, seed: int) -> str:
        """Wait until all of them listen, and give the controller's URL."""
        scenario = self._folder / "scenario.toml"
        scenario.write_text(config.dumps(self._stage.scenario), encoding="utf-8")
        with progress("Starting the servers", 1 + len(self._air.nodes)) as advance:
            options = "--policy", policy, "--seed", seed, "--port", 0
            url = self._serve(stack, Role.CONTROLLER, "controller", scenario, *options).url
            for (role, name), node in self._air.nodes.items():
                self._serve(stack, role, name, scenario, "--controller", url, *self._equip(node))
            for server in self._servers:
                server.url  # noqa: B018 (waits until it listens)
                advance(1)
        return url

    def _equip(self, node: int) -> list[str]:
        """An edge server's options: its function, and the speed that the simulator drew for it."""
        cpu_hz, file = self._air.world.nodes[node].cpu_hz, self._folder / f"functions{node}.py"
        file.write_text(
            f"from {Hashing.__module__} import Hashing\n\n"
            f"FUNCTIONS = {{{FUNCTION!r}: {self._calibration.function_at(cpu_hz)!r}}}\n"
        )
        return ["--functions", f"{file}:FUNCTIONS", "--set", f"rsus.cpu_ghz={cpu_hz / 1e9}"]

    def _serve(self, stack: ExitStack, role: Role, name: str, *arguments: object) -> Process:
        command = "controller" if role == Role.CONTROLLER else "edge"
        identity = self._identity(role, name, len(self._servers))
        process = Process(
            command, *arguments, "--identity", identity, log=identity.with_suffix(".log")
        )
        self._servers.append(stack.enter_context(process))
        return process

    def _identity(self, role: Role, name: str, number: int) -> Path:
        out = self._folder / f"{role}-{number}"
        return out if out.exists() else issue(self._folder / "authority", role, name, out, days=1)

    def _vehicle(self, stint: int, controller: str) -> Vehicle:
        trace, air = self._stage.trace, self._air
        owner, own = trace.stint_vehicle[stint], air.world.nodes[node_of(air.world, stint)]
        samples = slice(trace.offsets[stint], trace.offsets[stint + 1])
        times_s = trace.time_s[samples] - self._stage.scenario.start_s

        def position() -> tuple[float, float]:
            x_m, y_m = (np.interp(air.now_s, times_s, m[samples]) for m in (trace.x_m, trace.y_m))
            return float(x_m), float(y_m)

        return Vehicle(
            self._stage.scenario,
            self._identity(Role.VEHICLE, trace.vehicle_ids[owner], owner),
            {FUNCTION: partial(self._on_board, stint, self._calibration.function_at(own.cpu_hz))},
            controller=controller,
            position=position,
            overrides={
                "vehicles.cpu_ghz": float(own.cpu_hz) / 1e9,
                "vehicles.compute_power_w": float(own.power_w),
                "vehicles.tx_power_w": float(own.tx_power_w),
            },
            link=air,
        )

    def _on_board(self, stint: int, function: Hashing, work: Work) -> bytes:
        """Run work, and charge its energy to its task, whether or not the result is used."""
        task = self._air.tasks[self._task_of[stint, work.data[:_KEY_BYTES]]]
        started_s, result = time.monotonic(), function(work)
        power_w = self._air.world.nodes[node_of(self._air.world, stint)].power_w
        task.energy_j += power_w * work.speed**3 * (time.monotonic() - started_s)
        return result

    async def _play(self, vehicles: dict[int, Vehicle], controller: str, advance: Advance) -> None:
        monitor = Client(Credentials(self._identity(Role.MONITOR, "testbed", 0)), controller)
        try:
            await self._await_servers(monitor)
            tune_process()
            slot_s = self._stage.scenario.slot_s
            to_boundary_s = -(time.time() + _SETTLING_S) % slot_s
            self._air.zero_s = time.monotonic() + _SETTLING_S + to_boundary_s
            watching = asyncio.create_task(self._follow_uavs(monitor))
            async with asyncio.TaskGroup() as group:
                for turn, (stint, vehicle) in enumerate(vehicles.items()):
                    early_s = _SETTLING_S - turn / len(vehicles)
                    group.create_task(self._drive(stint, vehicle, early_s, advance))
            watching.cancel()
        finally:
            gc.unfreeze()
            await monitor.close()

    async def _await_servers(self, monitor: Client) -> None:
        until_s = time.monotonic() + _ENLISTING_S
        while len((await monitor.call("GET", "/v1/status", None, Status)).servers) < len(
            self._air.nodes
        ):
            if time.monotonic() > until_s:
                raise CheckError("Not every edge server has reported to the controller.")
            await asyncio.sleep(0.1)

    async def _follow_uavs(self, monitor: Client) -> None:
        while self._stage.scenario.uavs.count:
            for server in (await monitor.call("GET", "/v1/status", None, Status)).servers:
                if server.hover_over is not None:
                    self._air.hover(server.name, server.hover_over)
            await asyncio.sleep(0.1)

    async def _drive(self, stint: int, vehicle: Vehicle, early_s: float, advance: Advance) -> None:
        air, stage = self._air, self._stage
        await asyncio.sleep(max(0.0, stage.enter_s[stint]) - early_s - air.now_s)
        async with vehicle, asyncio.TaskGroup() as group:
            for row in np.flatnonzero(air.tasks["vehicle"] == stint):
                await asyncio.sleep(self._asked_s[row] - air.now_s)
                group.create_task(self._run_task(vehicle, int(row))).add_done_callback(
                    lambda _: advance(1)
                )
            last_s = min(stage.leave_s[stint], air.tasks["release_s"][-1])
            await asyncio.sleep(last_s - air.now_s)
        left, owner = air.world.perturbations_left, stage.trace.stint_vehicle[stint]
        left[owner] = min(left[owner], vehicle.protector.perturbations_left)

    async def _run_task(self, vehicle: Vehicle, row: int) -> None:
        air, task = self._air, self._air.tasks[row]
        self.lags_s.append(max(0.0, float(air.now_s - self._asked_s[row])))
        rows = range(task.first, task.first + task.count)
        fragments = [self._fragment(each) for each in rows]
        air.rows.update(zip(map(id, fragments), rows, strict=True))
        try:
            left_s = max(task.release_s + task.deadline_s - air.now_s, 1e-9)
            results = await vehicle.run(fragments, left_s)
        except TaskError:
            task.dropped = True
        else:
            self.fallbacks += sum(result.fallback is not None for result in results)
        air.fragments["end_s"][rows.start : rows.stop] = max(air.now_s, task.release_s)

    def _fragment(self, row: int) -> Fragment:
        """Fragments of one content have the same bytes, and no others do."""
        given, first = self._air.fragments[row], self._first_value[row]
        data = self._values[first : first + max(1, math.ceil(given.size_bytes / 4))]
        key = int(self._air.tasks[given.task].vehicle), data[:_KEY_BYTES].tobytes()[:_KEY_BYTES]
        self._task_of[key] = int(given.task)
        cycles, result_bytes = max(1.0, float(given.cycles)), float(given.result_bytes)
        return Fragment(FUNCTION, data, cycles, int(given.level), None, 1.0, result_bytes)
