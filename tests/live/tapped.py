"""Loaded by a server, this copies every body that passes it, after TLS, to a file."""

from pathlib import Path

from wayside.live.service import Service
from wayside.usercode import load_object

FUNCTIONS = load_object(f"{Path(__file__).with_name('functions.py')}:FUNCTIONS")
Steered = load_object(f"{Path(__file__).with_name('functions.py')}:Steered")
_serve = Service.__call__


async def _serve_and_copy(service, scope, receive, send):
    def copied(message):
        with service.credentials.folder.with_suffix(".tap").open("ab") as file:
            file.write(message.get("body", b""))
        return message

    async def receive_and_copy():
        return copied(await receive())

    await _serve(service, scope, receive_and_copy, lambda message: send(copied(message)))


Service.__call__ = _serve_and_copy
