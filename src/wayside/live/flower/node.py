"""A SuperNode, with a `ClientApp` that stays loaded and answers for one `Device`."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.supercore.constant import TaskType
from flwr.supernode.cli.flower_supernode import flower_supernode
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from wayside.crypto.identity import KEY_BYTES
from wayside.folders import write_whole
from wayside.live.flower import fleet
from wayside.live.flower.device import Device
from wayside.live.flower.runtime import RuntimeApi, become, content_of, next_task, read_content
from wayside.progress import stderr

_POLL_S = 0.25


def serve_node(folder: str | Path, data: str | Path, model: str | None = None) -> None:
    """Turn this process into the SuperNode of a device's `folder`, which trains on `data`."""
    device = Device(folder, data, model)
    limits = device.settings.limits
    left = f"{device.guard.steps_left} of {limits.steps} steps left of epsilon {limits.epsilon:g}"
    stderr.print(f"Device {device.number}: {left if limits.privacy.enabled else 'no noise'}.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host, port = probe.getsockname()
    api = RuntimeApi(f"{host}:{port}", os.urandom(KEY_BYTES))
    secret = device.folder / fleet.RUNTIME_SECRET
    write_whole(secret, api.secret, 0o600)
    threading.Thread(target=_execute, args=(api, client_app(device)), daemon=True).start()
    options = {
        "superlink": device.fleet.address,
        "root-certificates": device.folder / fleet.CERTIFICATE,
        "host": host,
        "port": port,
    }
    become(flower_supernode, secret, options)


def client_app(device: Device) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, _: Context) -> Message:
        verb, body = read_content(message)
        reply = device.answer(verb, body if isinstance(body, bytes) else b"")
        return Message(content_of(verb, reply), reply_to=message)

    return app


def _execute(api: RuntimeApi, app: ClientApp) -> None:
    """Do the SuperNode's tasks, one at a time. If that breaks down, stop the SuperNode too."""
    try:
        executor = api.executor()
        while True:
            task = None
            with suppress(httpx.TransportError):  # the SuperNode is starting or stopping
                task = next_task(executor, TaskType.CLIENT_APP)
            if task is None:
                time.sleep(_POLL_S)
                continue
            with api.working_on(task) as client:
                message, context, _, _ = pull_task_input(client)
                try:
                    reply = app(message, context)
                except ValueError:  # some other app's kind of message
                    reply = Message(content_of("", "it runs only Wayside"), reply_to=message)
                push_message(client, reply, context)
    finally:
        signal.raise_signal(signal.SIGTERM)
