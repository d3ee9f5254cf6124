"""An edge server's reports to the controller, and the orders that come back."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from wayside.live.backpressure import QueueLimit
from wayside.live.cache import WorkCache
from wayside.live.client import CallError, Client
from wayside.live.messages import HEARTBEAT_S, Orders, Report, brief
from wayside.live.work import Cores, content_of
from wayside.progress import stderr, warn

_REPORT_S, _FAREWELL_S = 2.0, 0.5

OnOrders = Callable[[str | None], None]
"""It gets each new site that a UAV should hover over, or `None` to return."""


@dataclass
class Heartbeat:
    client: Client
    session: int
    url: str
    cores: Cores
    cache: WorkCache
    queue: QueueLimit
    _reported: set[str] | None = None  # the cache, as the controller knows it

    async def run(self, on_orders: OnOrders | None) -> None:
        """Report until cancelled, and then send a farewell."""
        site, trouble = None, None
        try:
            while True:
                try:
                    async with asyncio.timeout(_REPORT_S):
                        orders = await self._beat("full" if self.queue.full else "ready")
                except (CallError, TimeoutError) as error:
                    if trouble != (trouble := str(error) or "The controller does not answer."):
                        warn(f"{trouble} Trying again.")
                else:
                    if trouble != (trouble := ""):
                        stderr.print("The controller lists this server.")
                    if site != (site := orders.hover_over):
                        (on_orders or _announce)(site)
                await asyncio.sleep(HEARTBEAT_S)
        finally:
            with suppress(CallError, TimeoutError):
                async with asyncio.timeout(_FAREWELL_S):
                    await self._beat("leaving")

    async def _beat(self, state: Literal["ready", "full", "leaving"]) -> Orders:
        known, self._reported, held = self._reported, None, set(self.cache.held)
        report = Report(
            session=self.session,
            url=self.url,
            state=state,
            cpu_hz=self.cores.cpu_hz,
            free_in_s=[min(free_s, 1e9) for free_s in self.cores.free_in_s()],
            busy_s=self.cores.busy_s,
            whole=known is None,
            stored=list(map(content_of, held - (known or set()))),
            evicted=list(map(content_of, (known or set()) - held)),
        )
        orders = await self.client.ask("/v1/report", report, Orders)
        self._reported = None if orders.resend else held
        return orders


def _announce(site: str | None) -> None:
    stderr.print("Orders: return to base" if site is None else f"Orders: hover over {brief(site)}")
