"""What servers in other processes turn away."""

import asyncio
import os
import re
import ssl
import time
from urllib.parse import urlsplit

import psutil
import pytest

from tests.live.site import Calls, until
from wayside.crypto.certificates import Role, host_name
from wayside.live import authority
from wayside.live.client import CallError
from wayside.live.credentials import CERTIFICATE, KEY, Credentials
from wayside.live.messages import (
    MAX_ENVELOPE_BYTES,
    Answer,
    Association,
    Done,
    Position,
    unframed,
)
from wayside.live.publishing import publish_revocations

HERE = Position(x_m=0, y_m=0)


async def reason(call):
    """Why a call was refused, or None."""
    try:
        await call
    except CallError as error:
        return error.reason
    return None


async def status_line(url, tls, role, request):
    """Send raw bytes, and give the answer's first line; nothing if TLS refuses."""
    address = urlsplit(url)
    try:
        reader, writer = await asyncio.open_connection(
            address.hostname, address.port, ssl=tls, server_hostname=host_name(role)
        )
        try:
            writer.write(request)
            return await reader.readline()
        finally:
            writer.transport.abort()
    except OSError:
        return b""


async def test_an_envelope_works_once_and_not_after_a_restart(site):
    async with site.client() as car:
        cloud = await car.named("cloud")
        envelope, reply_key = car.envelope(cloud)
        assert (
            unframed(Done, reply_key.open(await car.send(cloud, "/v1/run", envelope)))[1] == b"cba"
        )
        assert await reason(car.send(cloud, "/v1/run", envelope)) == "replayed"

        ahead, _ = car.envelope(cloud, age_s=-25)  # still fresh, and dated after the restart
        await car.send(cloud, "/v1/run", ahead)
        site.edges["cloud"].child.kill()
        await site.until_up("west", "east")
        site.start_edge("cloud", "cloud", "--port", urlsplit(cloud.url).port)
        await site.until_up("west", "east", "cloud")
        restarted = await car.named("cloud")
        for old in (envelope, ahead):
            assert await reason(car.send(restarted, "/v1/run", old)) == "misaddressed"
        assert await reason(car.send(restarted, "/v1/run", car.envelope(restarted)[0])) is None


async def test_altered_stale_and_misaddressed_envelopes(site):
    async with site.client() as car:
        west, east = await car.named("west"), await car.named("east")
        envelope, _ = car.envelope(west, bytes(100))
        altered = envelope[:-100] + bytes([envelope[-100] ^ 1]) + envelope[-99:]
        for body, expected in [
            (altered, "altered"),
            (envelope[:-1], "altered"),
            (b"\x80\x04.", "altered"),
            (car.envelope(west, age_s=60)[0], "stale"),
            (car.envelope(west, age_s=-60)[0], "stale"),
            (car.envelope(east)[0], "misaddressed"),
            (envelope, None),  # no forgery has used up its nonce
        ]:
            assert await reason(car.send(west, "/v1/run", body)) == expected


async def test_oversized_bodies_are_refused_before_they_are_read(site):
    tls = Credentials(site.identity("vehicle", "car")).client_tls()
    declared = f"POST /v1/run HTTP/1.1\r\nContent-Length: {MAX_ENVELOPE_BYTES + 1}\r\n\r\n"
    assert b" 413 " in await status_line(site.edges["east"].url, tls, Role.RSU, declared.encode())
    for path in (b"/v1/place", b"/v1/position"):
        chunked = b"POST %s HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n8000\r\n" % path
        assert b" 413 " in await status_line(site.url, tls, Role.CONTROLLER, chunked + bytes(2**15))


async def test_a_length_may_be_padded_with_any_number_of_zeros(site):
    tls = Credentials(site.identity("vehicle", "car")).client_tls()
    padded = b"GET /v1/servers HTTP/1.1\r\nContent-Length: %s\r\n\r\n" % (b"0" * 5000)
    assert b" 200 " in await status_line(site.url, tls, Role.CONTROLLER, padded)


async def test_a_head_that_never_ends_is_cut_off(site):
    tls = Credentials(site.identity("vehicle", "car")).client_tls()
    for start in (b"GET /", b"GET /openapi.json HTTP/1.1\r\nPadding: "):
        async with asyncio.timeout(20):
            assert await status_line(site.url, tls, Role.CONTROLLER, start + b"a" * 2**17) == b""


async def test_a_large_reply_keeps_its_place_until_it_is_read(site):
    async with site.client() as car, site.client("monitor", "watch") as monitor:
        east = await car.named("east")
        name, address = host_name(Role.RSU), urlsplit(east.url)

        async def in_hand(count):
            metrics = await monitor._call("GET", f"{east.url}/metrics", name, None, "json")
            return b"wayside_queue_fragments %d.0" % count in metrics

        envelope, reply_key = car.envelope(east, function="large")
        reader, writer = await asyncio.open_connection(
            address.hostname, address.port, ssl=car.credentials.client_tls(), server_hostname=name
        )
        writer.write(b"POST /v1/run HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(envelope))
        writer.write(envelope)
        length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
        assert await in_hand(1)
        reply = await reader.readexactly(int(length))
        writer.transport.abort()
        assert unframed(Done, reply_key.open(reply))[1] == bytes(2**25)
        await until(lambda: in_hand(0))


@pytest.mark.parametrize("fault", [None, "none", "unknown", "expired", "TLS 1.2"])
async def test_the_handshake_needs_tls_1_3_and_a_good_certificate(site, tmp_path, fault):
    tls = ssl.create_default_context(cafile=site.authority / "authority.pem")
    issuer = tmp_path / "other" if fault == "unknown" else site.authority
    folder = authority.issue(
        issuer, "vehicle", "v", tmp_path / "v", 1e-9 if fault == "expired" else 1
    )
    if fault == "expired":
        await asyncio.sleep(1.1)
    if fault != "none":
        tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)
    if fault == "TLS 1.2":
        tls.maximum_version = ssl.TLSVersion.TLSv1_2
    for url, role in ((site.url, Role.CONTROLLER), (site.edges["east"].url, Role.RSU)):
        line = await status_line(url, tls, role, b"GET /openapi.json HTTP/1.1\r\n\r\n")
        assert line == (b"" if fault else b"HTTP/1.1 200 OK\r\n")


async def test_expiry_reaches_a_connection_that_is_open(site, tmp_path):
    folder = authority.issue(site.authority, "vehicle", "brief", tmp_path / "v", days=4 / 86_400)
    async with Calls(Credentials(folder), site.url) as car:
        await car.ask("/v1/position", HERE, Association)
        await asyncio.sleep(car.credentials.holder.not_after_s - time.time() + 0.1)
        assert await reason(car.ask("/v1/position", HERE, Association)) == "certificate"


async def test_a_revocation_reaches_open_connections_and_relayed_envelopes(site):
    async with site.client(name="stolen") as thief, site.client("rsu", "west") as relay:
        east = await thief.named("east")
        await thief.send(east, "/v1/run", thief.envelope(east)[0])
        authority.revoke(site.authority, "vehicle", "stolen")
        await asyncio.to_thread(publish_revocations, site.authority, site.url)
        assert await reason(thief.ask("/v1/position", HERE, Association)) == "certificate"

        async def refused_at_the_edge():
            return (
                await reason(thief.send(east, "/v1/run", thief.envelope(east)[0])) == "certificate"
            )

        await until(refused_at_the_edge)
        assert await reason(relay.send(east, "/v1/run", thief.envelope(east)[0])) == "certificate"
    kept = Credentials(site.identity("rsu", "east"))
    assert thief.credentials.holder.serial in kept.trust.revoked


async def test_a_vehicle_will_not_connect_to_a_revoked_server(site):
    async with site.client(name="wary") as car:
        east = await car.named("east")
        signer, _ = authority._load(site.authority)
        car.credentials.trust.adopt(signer.revocations([east.peer.serial], 1000, time.time()))
        assert await reason(car.server(east.session)) == "certificate"
        with pytest.raises(CallError, match="revoked"):
            await car.send(east, "/v1/run", car.envelope(east)[0])


async def test_a_relay_cannot_bring_an_envelope_of_an_unknown_signer(site, tmp_path):
    stranger = Credentials(authority.issue(tmp_path / "other", "vehicle", "car", tmp_path / "v"))
    async with site.client("rsu", "west") as relay:
        east = await relay.named("east")
        for signer, expected in ((stranger, "certificate"), (relay.credentials, "role")):
            envelope, _ = relay.envelope(east, signer=signer)
            assert await reason(relay.send(east, "/v1/run", envelope)) == expected


async def test_each_role_may_call_only_what_is_its_own(site):
    allowed = {
        ("POST", "/v1/place"): {"vehicle"},
        ("POST", "/v1/position"): {"vehicle"},
        ("POST", "/v1/report"): {"vehicle", "rsu", "uav", "cloud"},
        ("GET", "/v1/servers"): {"vehicle", "rsu"},
        ("PUT", "/v1/revocations"): {"authority"},
        ("GET", "/v1/status"): {"monitor"},
        ("GET", "/metrics"): {"monitor"},
    }
    async with site.client() as car:
        west, cloud = await car.named("west"), await car.named("cloud")
        anothers, _ = car.envelope(west)
        assert await reason(car.send(cloud, "/v1/relay", anothers)) == "unknown"
    for role in Role:
        async with site.client(role, "caller") as caller:
            for (method, path), roles in allowed.items():
                refused = await reason(caller.call(method, path, None, Answer)) == "role"
                assert refused == (role not in roles), (role, path)
            refused = await reason(caller.send(west, "/v1/run", anothers)) == "role"
            assert refused == (role != "rsu"), role


async def test_an_edge_server_cannot_pass_for_the_controller(site):
    async with Calls(Credentials(site.identity("vehicle", "car")), site.edges["east"].url) as car:
        with pytest.raises(CallError, match="Hostname mismatch"):
            await car.ask("/v1/position", HERE, Association)


async def test_only_registered_functions_run(site):
    async with site.client() as car:
        east = await car.named("east")
        envelope, reply_key = car.envelope(east, function="builtins:eval")
        done, result = unframed(Done, reply_key.open(await car.send(east, "/v1/run", envelope)))
    assert (done.failure, result) == ("No function 'builtins:eval' is registered.", b"")


async def test_overload_is_refused_without_waiting_and_with_flat_memory(site, tmp_path):
    """The cores stay blocked throughout, so no refusal can have waited for one."""
    gate, server = tmp_path / "open", psutil.Process(site.edges["east"].child.pid)
    async with site.client() as car:
        east = await car.named("east")
        data = bytes(gate) + b"\n" + os.urandom(100_000)
        held = [
            asyncio.create_task(car.send(east, "/v1/run", car.envelope(east, data, "gate")[0]))
            for _ in range(8)
        ]
        try:

            async def shown_as_full():
                return not all(each.usable for each in (await site.status()).servers)

            await until(shown_as_full)
            envelope, resident = car.envelope(east, data, "gate")[0], []
            for _ in range(100):
                calls = (reason(car.send(east, "/v1/run", envelope)) for _ in range(20))
                assert set(await asyncio.gather(*calls)) == {"overloaded"}
                resident.append(server.memory_info().rss)
        finally:
            gate.touch()
        assert len(await asyncio.gather(*held)) == 8

    async def recovered():
        return not await shown_as_full()

    await until(recovered)
    assert resident[-1] - resident[9] < 5e6  # of the 180 MB sent meanwhile
