"""A small road with real servers in their own processes, for the tests to call."""

import asyncio
import time
from contextlib import ExitStack
from pathlib import Path

from tests.live.functions import FUNCTIONS
from wayside.crypto import sealing
from wayside.crypto.certificates import Role
from wayside.live.authority import issue
from wayside.live.client import Client
from wayside.live.credentials import Credentials
from wayside.live.messages import Directory, Job, Status, framed
from wayside.live.testbed.processes import Process
from wayside.live.vehicle import Vehicle

HERE = Path(__file__).parent
SCENARIO = """
slot_s = 0.002
drop_late = false
[mobility.road]
length_m = 400
vehicles = 4
[rsus]
sites = "sites.csv"
cores = 2
control_s = 0.2
[radio]
model = "fixed"
[privacy]
epsilon = 2.0
budget_epsilon = 4.0
"""
WEST, EAST = (0.0, 0.0), (400.0, 0.0)


def write_scenario(folder):
    (folder / "sites.csv").write_text("id,x_m,y_m\nwest,0,0\neast,400,0\n")
    (folder / "scenario.toml").write_text(SCENARIO)
    return folder / "scenario.toml"


class Site(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.authority = folder, folder / "authority"
        self.scenario, self.edges = write_scenario(folder), {}

    def identity(self, role, name):
        out = self.folder / f"{role}-{name}"
        return out if out.exists() else issue(self.authority, role, name, out)

    def start_controller(self, policy, port=0):
        options = "--policy", policy, "--port", port
        self.controller = self._start("controller", "controller", "main", *options)
        self.url = self.controller.url

    def start_edge(self, role, name, *options, functions="functions.py"):
        given = "--functions", f"{HERE / functions}:FUNCTIONS", "--controller", self.url
        self.edges[name] = self._start("edge", role, name, *given, *options)
        return self.edges[name]

    def _start(self, command, role, name, *options):
        identity = self.identity(role, name)
        arguments = command, self.scenario, "--identity", identity, *options
        return self.enter_context(Process(*arguments, log=identity.with_suffix(".log")))

    def client(self, role="vehicle", name="car"):
        return Calls(Credentials(self.identity(role, name)), self.url)

    def vehicle(self, name="car", at=WEST, functions=FUNCTIONS, **options):
        identity, options = self.identity("vehicle", name), {"controller": self.url} | options
        return Vehicle(self.scenario, identity, functions, position=lambda: at, **options)

    async def status(self):
        async with self.client(Role.MONITOR, "watch") as monitor:
            return await monitor.call("GET", "/v1/status", None, Status)

    async def until_up(self, *names):
        """Wait until the controller lists these servers and no others."""

        async def listed():
            return {server.name for server in (await self.status()).servers} == set(names)

        await until(listed)


class Calls(Client):
    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def named(self, name):
        directory = await self.ask("/v1/servers", None, Directory)
        servers = [await self.server(listing.session) for listing in directory.servers]
        return next(server for server in servers if server.peer.name == name)

    def envelope(self, to, data=b"abc", function="reverse", age_s=0.0, level=1, signer=None):
        own = signer or self.credentials
        job = Job(
            function=function,
            level=level,
            perturbed=False,
            cycles=1e6,
            result_bytes=0,
            time_left_s=None,
            admit=True,
        )
        now_s = time.time() - age_s
        return sealing.seal(framed(job, data), own.key, own.holder, to.peer, to.session, now_s)


async def until(holds, patience_s=90):
    async with asyncio.timeout(patience_s):
        while not await holds():
            await asyncio.sleep(0.1)
