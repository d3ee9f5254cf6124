"""A SuperNode, with a `ClientApp` that stays loaded and answers for one `Device`."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
from flwr.app import Context, Message, MessageType
from flwr.clientapp import ClientApp
from flwr.supercore.constant import TaskType
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.cli.flower_supernode import flower_supernode
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from wayside.crypto.identity import KEY_BYTES
from wayside.errors import CheckError
from wayside.files import write_whole
from wayside.live.flower import fleet
from wayside.live.flower.device import Device
from wayside.live.flower.runtime import (
    LOOPBACK,
    RuntimeApi,
    become,
    content_of,
    next_task,
    read_content,
    reserve_port,
)
from wayside.progress import stderr

_POLL_S = 0.25


def serve_node(folder: str | Path, data: str | Path, model: str | None = None) -> None:
    """Turn this process into the SuperNode of a device's `folder`, which trains on `data`."""
    device = Device(folder, data, model)
    limits = device.settings.limits
    left = f"{device.guard.steps_left} of {limits.steps} steps left of epsilon {limits.epsilon:g}"
    stderr.print(f"Device {device.number}: {left if limits.privacy.enabled else 'no noise'}.")
    reservation, port = reserve_port()
    api = RuntimeApi(f"{LOOPBACK}:{port}", os.urandom(KEY_BYTES))
    secret = device.folder / fleet.RUNTIME_SECRET
    write_whole(secret, api.secret, 0o600)
    broken = threading.Event()
    threading.Thread(target=_execute, args=(api, client_app(device), broken), daemon=True).start()
    options = {
        "superlink": device.fleet.address,
        "root-certificates": device.folder / fleet.CERTIFICATE,
        "host": LOOPBACK,
        "port": port,
    }
    try:
        become(flower_supernode, secret, options)
    finally:
        reservation.close()
        if broken.is_set():
            raise CheckError("the device could not go on; the traceback above says why.")


def client_app(device: Device) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, _: Context) -> Message:
        verb, body = read_content(message)
        reply = device.answer(verb, body if isinstance(body, bytes) else b"")
        return Message(content_of(verb, reply), reply_to=message)

    return app


def _execute(api: RuntimeApi, app: ClientApp, broken: threading.Event) -> None:
    """Do the SuperNode's tasks, one at a time. If that breaks down, stop the SuperNode too."""
    try:
        executor = api.executor()
        while True:
            time.sleep(_POLL_S)
            with suppress(httpx.TransportError):  # the SuperNode is starting or stopping
                if task := next_task(executor, TaskType.CLIENT_APP):
                    with api.working_on(task) as client:
                        _reply(client, app)
    finally:
        broken.set()
        signal.raise_signal(signal.SIGTERM)


def _reply(client: RuntimeHttpClient, app: ClientApp) -> None:
    message, context, _, _ = pull_task_input(client)
    if message.metadata.message_type == MessageType.QUERY:
        reply = app(message, context)
    else:
        reply = Message(content_of("", "it runs only Wayside"), reply_to=message)
    push_message(client, reply, context)
