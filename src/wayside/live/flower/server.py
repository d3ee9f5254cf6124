"""A Flower run whose `ServerApp` task this process takes, to play the rounds over its grid."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import tomli_w
from flwr.app import Message, MessageType
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import AcquireTaskResponse, PullTaskInputRequest
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.control.control_http_client import ControlHttpClient
from flwr.supercore.run import RunNotRunningException
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from wayside.errors import CheckError, InputError
from wayside.federation.job import Job
from wayside.federation.setup import Setup
from wayside.live.flower import fleet
from wayside.live.flower.coordinator import Coordinator
from wayside.live.flower.messages import Verb
from wayside.live.flower.public import RemoteSetup, read_public
from wayside.live.flower.runtime import RuntimeApi, content_of, next_task, read_content

_POLL_S = 0.25
_BUNDLE = {
    "project": {"name": "wayside", "version": "1.0.0"},
    "tool": {
        "flwr": {
            "app": {
                "publisher": "wayside",
                "components": {"serverapp": "installed:server", "clientapp": "installed:client"},
            }
        }
    },
}
"""A run needs a bundle. This one holds no code, and nothing loads its components."""


@contextmanager
def on_devices(job: Job, server: str | Path, patience_s: float) -> Iterator[Setup]:
    """The job's setup, whose vehicles are the devices enrolled in the `server` folder."""
    if not 0 < patience_s <= 86_400:
        raise InputError(f"--patience {patience_s:g}: give seconds, above 0 and up to a day.")
    server = Path(server)
    listing = fleet.read_fleet(server, "server")
    public = read_public(job, len(listing.keys))
    RemoteSetup.counted(job, public, [1] * len(listing.keys))  # finds faults before any waiting
    secret, certificate = (server / name for name in (fleet.RUNTIME_SECRET, fleet.CERTIFICATE))
    api = RuntimeApi(listing.address, secret.read_bytes(), certificate.read_bytes())
    try:
        with _run(api) as grid:
            post = GridPost(grid, patience_s)
            yield Coordinator(job, public, listing.enrolment, post, patience_s).setup
    except (httpx.HTTPError, RunNotRunningException) as error:
        raise CheckError(
            f"the SuperLink at {listing.address} does not serve this run ({error!r}). Start it "
            f"with `wayside flower link {server}`, and repeat the command."
        ) from None


@contextmanager
def _run(api: RuntimeApi) -> Iterator[Grid]:
    task = _start_run(api)
    grid = HttpGrid(api.address, root_certificates=api.certificate, token=task.token)
    with api.working_on(task) as client, closing(grid):
        given = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = given.task_id, given.run.run_id
        TaskIdentity.node_id = given.context.node_id
        grid.set_run(run_from_proto(given.run))
        yield grid


def _start_run(api: RuntimeApi) -> AcquireTaskResponse:
    """Submit a run and take its task. Any that others have left in the queue expire undone."""
    bundle, _ = build_fab_from_files({"pyproject.toml": tomli_w.dumps(_BUNDLE).encode()})
    fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
    control = ControlHttpClient.from_server_address(api.address, False, api.certificate, [])
    with closing(control), closing(api.executor()) as executor:
        run_id = control.StartRun(StartRunRequest(fab=fab)).run_id
        while task := next_task(executor, TaskType.SERVER_APP):
            if task.task.run_id == run_id:
                return task
    raise CheckError("another server took this run. Start one run at a time.")


class GridPost:
    """A `Post` on Flower's grid. A node that is gone, or slower than `patience_s`, has no reply."""

    def __init__(self, grid: Grid, patience_s: float) -> None:
        self._grid, self._patience_s = grid, patience_s

    def nodes(self) -> set[int]:
        return set(self._grid.get_node_ids())

    def exchange(self, verb: Verb, requests: Mapping[int, bytes]) -> dict[int, bytes | str]:
        """As `Grid.send_and_receive`, which looks for replies only every three seconds."""
        messages = [
            Message(content_of(verb, body), node, MessageType.QUERY, ttl=self._patience_s)
            for node, body in requests.items()
        ]
        sent = zip(self._grid.push_messages(messages), requests, strict=True)
        awaited = {message_id: node for message_id, node in sent if message_id}
        replies, deadline = {}, time.monotonic() + self._patience_s
        while awaited and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            for reply in self._grid.pull_messages(list(awaited)):
                node = awaited.pop(reply.metadata.reply_to_message_id)
                if reply.has_content():
                    replies[node] = read_content(reply)[1]
        return replies
