"""Taking the trusted party's revocations to the controller."""

import asyncio
import tempfile
from pathlib import Path

from wayside.crypto.certificates import Role
from wayside.errors import CheckError
from wayside.live.authority import issue
from wayside.live.client import CallError, Client
from wayside.live.credentials import Credentials
from wayside.live.messages import Answer, Revocations

_CONTROLLER_S = 5.0


def publish_revocations(authority: str | Path, controller: str) -> None:
    """Give the authority's list to the controller, from which every other role gets it."""

    async def put(credentials: Credentials) -> None:
        client = Client(credentials, controller)
        latest = Revocations(pem=credentials.trust.revocations.decode())
        try:
            async with asyncio.timeout(_CONTROLLER_S):
                await client.call("PUT", "/v1/revocations", latest, Answer)
        except (CallError, TimeoutError) as error:
            raise CheckError(
                f"The controller has not got the list ({str(error) or 'no answer'}). "
                "Run this command again once it is up."
            ) from None
        finally:
            await client.close()

    with tempfile.TemporaryDirectory() as scratch:
        folder = issue(authority, Role.AUTHORITY, "revoker", scratch, days=0.01)
        asyncio.run(put(Credentials(folder)))
