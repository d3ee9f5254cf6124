"""The SuperLink, which holds messages between the server and the devices."""

from pathlib import Path

from flwr.superlink.cli.flower_superlink import flower_superlink

from wayside.live.flower import fleet
from wayside.live.flower.runtime import LOOPBACK, become


def serve_link(server: str | Path, host: str = LOOPBACK) -> None:
    """Turn this process into the SuperLink of a `server` folder, listening at `host` under TLS."""
    server = Path(server)
    _, port = fleet.host_and_port(fleet.read_fleet(server, "server").address)
    options = {
        "host": host,
        "port": port,
        "ssl-certfile": server / fleet.CERTIFICATE,
        "ssl-ca-certfile": server / fleet.CERTIFICATE,
        "ssl-keyfile": server / fleet.LINK_KEY,
    }
    become(flower_superlink, server / fleet.RUNTIME_SECRET, options)
