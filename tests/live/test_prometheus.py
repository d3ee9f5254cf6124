"""Prometheus itself scrapes the servers, and the OpenAPI schema describes them."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import aiohttp
import pytest

from tests.live.site import until
from wayside.crypto.certificates import Role, host_name
from wayside.live.tasks import Fragment
from wayside.sim.targets import RSU


def documented_config(site):
    """The manual's configuration, pointed at the test's servers."""
    page = (Path(__file__).parents[2] / "docs" / "live.md").read_text()
    text = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    text = text.replace("monitor/", f"{site.identity('monitor', 'watch')}/").replace("15s", "1s")
    text = text.replace("127.0.0.1:8443", site.url.removeprefix("https://"))
    return text.replace("127.0.0.1:8444", site.edges["east"].url.removeprefix("https://"))


@pytest.mark.skipif(not (shutil.which("prometheus") or os.getenv("CI")), reason="no Prometheus")
async def test_prometheus_scrapes_over_mutual_tls(site, tmp_path):
    async with site.vehicle(at=(400, 0)) as car:
        await car.run([Fragment("reverse", b"abc", 1e6, level=1, result_bytes=RSU)], 30)
    (tmp_path / "prometheus.yml").write_text(documented_config(site))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    wanted = {
        "sum(up) == 2",
        'wayside_fragments_total{job="rsus",outcome="computed"} >= 1',
        'wayside_placed_total{target="rsu"} >= 1',
        "sum(wayside_server_usable) == 3",
    }

    async def all_seen():
        async with aiohttp.ClientSession(f"http://{address}") as session:
            for query in list(wanted):
                try:
                    response = await session.get("/api/v1/query", params={"query": query})
                    if (await response.json())["data"]["result"]:
                        wanted.remove(query)
                except aiohttp.ClientError:
                    break  # it is still starting
        await asyncio.sleep(0.4)
        return not wanted

    with subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path) as process:
        try:
            await until(all_seen)
        finally:
            process.terminate()
    assert not wanted


async def test_the_schema_gives_each_call_its_body_and_roles(site):
    async with site.client() as car:
        url, name = f"{site.url}/openapi.json", host_name(Role.CONTROLLER)
        schema = json.loads(await car._call("GET", url, name, None, "json"))
    place = schema["paths"]["/v1/place"]["post"]
    assert place["x-roles"] == ["vehicle"]
    assert "size_bytes" in place["requestBody"]["content"]["application/json"]["schema"]["required"]
    answer = place["responses"]["200"]["content"]["application/json"]["schema"]["$ref"]
    assert "server" in schema["components"]["schemas"][answer.rpartition("/")[2]]["properties"]
