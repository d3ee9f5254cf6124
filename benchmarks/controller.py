"""The controller's request rate and latency, beside an empty endpoint with the same TLS and body.

Each server runs in its own process. The controller plays `greedy` on `city`, whose RSUs and cloud
report as idle. Its slot is as short as can be, so that no time includes a wait for one.
"""

import asyncio
import subprocess
import sys
import time
from collections import deque
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import uvloop
from fastapi import Request, Response

from benchmarks.measure import duration, table
from wayside.crypto.certificates import Role, host_name
from wayside.live.authority import issue
from wayside.live.client import Client
from wayside.live.credentials import Credentials
from wayside.live.messages import Ask, Orders, Placement, Report
from wayside.live.server import Listen, serve
from wayside.live.service import Service
from wayside.live.testbed.processes import Process
from wayside.scenario.stage import Stage

VEHICLES, FRAGMENTS, ROUNDS, BURST_S, PACED_S = 64, 10, 5, 1.0, 3.0
LABELS = {
    "bare": "Empty, with no framework",
    "empty": "Empty FastAPI endpoint",
    "controller": "Controller",
}


class Empty(Service):
    """FastAPI on the same uvicorn and TLS, which checks nothing about its caller."""

    async def __call__(self, scope, receive, send):
        await self._api(scope, receive, send)


class Bare(Service):
    """The same with no framework at all: the floor under any Python server on this uvicorn."""

    async def __call__(self, scope, receive, send):
        await receive()
        await Response(b"{}", media_type="application/json")(scope, receive, send)


def serve_empty(kind, identity):
    service = {"empty": Empty, "bare": Bare}[kind](kind, Credentials(identity))

    @service.route("POST", "/v1/place", [])
    async def nothing(request: Request):
        await request.body()
        return Response(b"{}", media_type="application/json")

    serve(service, Listen(until_eof=True))


class Caller(asyncio.Protocol):
    """A vehicle's connection, with so little work for a request that the server is the limit."""

    def __init__(self, request):
        self.request, self.started_s, self.on_answer, self.answer = request, deque(), None, b""

    def connection_made(self, transport):
        self.transport = transport

    def call(self):
        self.started_s.append(time.perf_counter())
        self.transport.write(self.request)

    def data_received(self, data):
        if data.startswith(b"HTTP") and not data.startswith(b"HTTP/1.1 200"):
            sys.exit(f"The server refused: {data!r}")
        for _ in range(data.count(b"}")):
            self.answer = data
            self.on_answer(self, time.perf_counter() - self.started_s.popleft())


def request_near(x_m, y_m, rng):
    size_bytes = np.round(rng.uniform(2e3, 8e3, FRAGMENTS))
    levels = rng.choice(4, FRAGMENTS, p=[0.2, 0.4, 0.3, 0.1])
    ask = Ask(
        x_m=x_m + rng.uniform(-100, 100),
        y_m=y_m + rng.uniform(-100, 100),
        deadline_s=0.25,
        cpu_hz=2e9,
        power_w=6,
        tx_power_w=0.2,
        perturbations_left=10,
        size_bytes=size_bytes.tolist(),
        cycles=(size_bytes * 1000).tolist(),
        result_bytes=[100] * FRAGMENTS,
        level=levels.tolist(),
        content=np.where(levels == 0, rng.integers(2**52, size=FRAGMENTS), -1).tolist(),
    )
    body = ask.model_dump_json().encode()
    head = "POST /v1/place HTTP/1.1\r\nHost: controller\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def connect(url, vehicles):
    loop, address, name = asyncio.get_running_loop(), urlsplit(url), host_name(Role.CONTROLLER)
    callers = [Caller(request) for _, request in vehicles]
    for (tls, _), caller in zip(vehicles, callers, strict=True):
        await loop.create_connection(
            lambda made=caller: made, address.hostname, address.port, ssl=tls, server_hostname=name
        )
    return callers


async def drained(callers):
    while any(caller.started_s for caller in callers):
        await asyncio.sleep(0.005)


def cpu_s(pid):
    """CPU time of a server: in all, and on the thread that serves requests."""
    server = psutil.Process(pid)
    serving = next(thread for thread in server.threads() if thread.id == pid)
    return np.array([sum(server.cpu_times()[:2]), serving.user_time + serving.system_time])


async def burst(callers, pid):
    """Requests a second with every vehicle always waiting for one, and CPU times for each."""
    count, until_s = 0, time.perf_counter() + BURST_S

    def again(caller, _):
        nonlocal count
        count += 1
        if time.perf_counter() < until_s:
            caller.call()

    before_s, started_s = cpu_s(pid), time.perf_counter()
    for caller in callers:
        caller.on_answer = again
        caller.call()
    await asyncio.sleep(BURST_S)
    await drained(callers)
    return count / (time.perf_counter() - started_s), *(cpu_s(pid) - before_s) / count


async def latencies_s(callers, rate_hz, rng):
    """Poisson arrivals, which do not wait for earlier answers."""
    taken_s, started_s = [], time.perf_counter()
    for caller in callers:
        caller.on_answer = lambda _, latency_s: taken_s.append(latency_s)
    for turn, due_s in enumerate(np.sort(rng.uniform(0, PACED_S, int(rate_hz * PACED_S)))):
        while time.perf_counter() < started_s + due_s:
            await asyncio.sleep(0.001)
        callers[turn % len(callers)].call()
    await drained(callers)
    return np.array(taken_s)


async def report_idle(credentials, url, session, cores, cpu_hz):
    client = Client(credentials, url)
    idle = {"free_in_s": [0] * cores, "busy_s": 0, "whole": True, "stored": [], "evicted": []}
    report = Report(session=session, url=url, state="ready", cpu_hz=cpu_hz, **idle)
    try:
        while True:
            await client.ask("/v1/report", report, Orders)
            await asyncio.sleep(0.2)
    finally:
        await client.close()


async def measure(servers):
    sites, rng = Stage.load("city").sites, np.random.default_rng(0)
    vehicles = [
        (
            credentials("vehicle", f"v{n}").client_tls(),
            request_near(sites.x_m[n % len(sites)], sites.y_m[n % len(sites)], rng),
        )
        for n in range(VEHICLES)
    ]
    edges = [(credentials("rsu", site), 6, 6e9) for site in sites.ids]
    edges.append((credentials("cloud", "cloud"), 16, 12e9))
    reports = [
        asyncio.create_task(report_idle(edge, servers["controller"][0], session, *hardware))
        for session, (edge, *hardware) in enumerate(edges, 1)
    ]
    callers = {name: await connect(url, vehicles) for name, (url, _) in servers.items()}
    bursts = {name: [] for name in servers}
    for _ in range(ROUNDS):
        for name, (_, pid) in servers.items():
            bursts[name].append(await burst(callers[name], pid))
    medians = {name: np.median(each, axis=0) for name, each in bursts.items()}
    rows, own_hz = [], medians["controller"][0]
    for name, (rate_hz, *times_s) in medians.items():
        times_s += list(np.quantile(await latencies_s(callers[name], own_hz / 2, rng), [0.5, 0.99]))
        rates = f"{rate_hz:,.0f}", f"{own_hz / rate_hz:.0%}"
        rows.append((LABELS[name], *rates, *map(duration, times_s)))
    last = [caller.answer[caller.answer.rindex(b"{") :] for caller in callers["controller"]]
    if not any(any(np.array(Placement.model_validate_json(a).server) > 0) for a in last):
        raise RuntimeError("Nothing was offloaded, so the controller had no real work.")
    for report in reports:
        report.cancel()
    await asyncio.wait(reports)
    return rows


def credentials(role, name):
    return Credentials(issue(Path("authority"), role, name, Path(name).resolve()))


@table(
    "Server",
    "Requests/s",
    "The controller's share",
    "CPU a request",
    "On the serving thread",
    "p50",
    "p99",
)
def requests():
    own = credentials("controller", "main").folder
    options = "--identity", own, "--port", 0, "--set", "slot_s=1e-6"
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[1]
    start = partial(subprocess.Popen, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    with (
        Process("controller", "city", *options, log=Path("controller.log")) as real,
        start([*command, "empty", own]) as empty,
        start([*command, "bare", own]) as bare,
    ):
        servers = {
            name: (peer.stdout.readline().split()[-1].decode(), peer.pid)
            for name, peer in (("bare", bare), ("empty", empty))
        }
        return uvloop.run(measure(servers | {"controller": (real.url, real.child.pid)}))


if __name__ == "__main__":
    serve_empty(*sys.argv[1:])
