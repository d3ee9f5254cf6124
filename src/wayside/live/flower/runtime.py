"""Flower's programs and its Runtime API, used so that no code from the network ever runs.

By default a SuperLink and its SuperNodes install and run whatever app bundle is submitted, and a
device's limits would then be the server's to rewrite. In Flower's `process` isolation they only
queue tasks. Wayside takes those tasks itself, and ignores the bundle.
"""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.constant import SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest, AcquireTaskResponse, PushTaskOutputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufClientInterceptor
from flwr.supercore.runtime import RuntimeHttpClient

from wayside.errors import printable

LOOPBACK = "127.0.0.1"
_RECORD = "wayside"
_MOST_REASON_CHARACTERS = 300


def become(program: Callable[[], None], secret: Path, options: dict[str, object]) -> None:
    """Run one of Flower's programs in this process, until a signal ends it."""
    isolated = {"isolation": "process", "superexec-auth-secret-file": secret, **options}
    sys.argv = [program.__name__.replace("_", "-"), *(f"--{k}={v}" for k, v in isolated.items())]
    program()


def reserve_port() -> tuple[socket.socket, int]:
    """A free loopback port, for a program that takes a number and binds it much later.

    On Linux, the socket keeps others from being given that port for as long as it is open.
    """
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind((LOOPBACK, 0))
    port = held.getsockname()[1]
    if sys.platform != "linux":  # elsewhere it would keep the program out as well
        held.close()
    return held, port


@dataclass(frozen=True)
class RuntimeApi:
    """A SuperLink's, under TLS, or a SuperNode's on loopback. Only `secret` gets a task there."""

    address: str
    secret: bytes
    certificate: bytes | None = None

    def executor(self) -> RuntimeHttpClient:
        methods = {"/flwr.proto.Runtime/AcquireTask"}
        return self._client(
            SuperExecAuthHttpInterceptor(master_secret=self.secret, protected_methods=methods)
        )

    @contextmanager
    def working_on(self, task: AcquireTaskResponse) -> Iterator[RuntimeHttpClient]:
        """Keep a task alive, and report how it ended."""
        with closing(self._client(RuntimeTokenHttpInterceptor(task.token))) as client:
            heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(client))
            heartbeat.start()
            ending = SubStatus.FAILED
            try:
                yield client
                ending = SubStatus.COMPLETED
            finally:
                if heartbeat.is_running:
                    heartbeat.stop()
                with suppress(httpx.HTTPError):
                    client.PushTaskOutput(PushTaskOutputRequest(sub_status=ending))

    def _client(self, interceptor: ProtobufClientInterceptor) -> RuntimeHttpClient:
        return RuntimeHttpClient.from_server_address(
            self.address, self.certificate is None, self.certificate, [interceptor]
        )


def next_task(executor: RuntimeHttpClient, kind: TaskType) -> AcquireTaskResponse | None:
    task = executor.AcquireTask(AcquireTaskRequest(supported_task_types=[kind]))
    return task if task.token else None


def content_of(verb: str, body: bytes | str) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({"verb": verb, "body": body})})


def read_content(message: Message) -> tuple[str, bytes | str]:
    """The verb and the body. Text, which is a refusal, is made safe to print."""
    record = message.content.config_records.get(_RECORD, ConfigRecord())
    verb, body = str(record.get("verb")), record.get("body", "it does not run Wayside")
    if isinstance(body, bytes):
        return verb, body
    return verb, printable(str(body)[:_MOST_REASON_CHARACTERS])
