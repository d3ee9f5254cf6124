"""The vehicle's client: classify, ask, perturb, seal, send, and fall back on its own core."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from wayside import config
from wayside.crypto.certificates import Role
from wayside.errors import InputError
from wayside.live.client import CallError, Client, checked_url
from wayside.live.courier import Courier, Direct, Link
from wayside.live.credentials import Credentials
from wayside.live.messages import NO_CONTENT, NOWHERE, Ask, Association, Placement
from wayside.live.position import Locator, locate
from wayside.live.protector import Protector
from wayside.live.tasks import DeadlineError, Fragment, OverloadError, Part, Result, TaskError
from wayside.live.work import Cores, Functions, WorkError, content_of
from wayside.privacy.classifier import Classifier
from wayside.scenario.spans import MAX_FRAGMENTS
from wayside.scenario.stage import ScenarioSource, load_scenario

_MARGIN_S = 0.01  # a run on board starts this much before it must
_ASK_S = 0.5  # how long after its slot the controller may answer
_PAUSE_S = 0.25  # before a controller that failed is asked again
_BEACON_S = 5.0  # the longest silence


class Vehicle:
    """Runs tasks where the controller says, as far as the protection table lets them go.

    Use it as `async with Vehicle(...) as vehicle`. The scenario gives the table, the budget and
    the computer on board. `identity` is a folder of credentials, and by default also keeps the
    `budget`. `position` gives `Degrees`, or x and y in metres. At most `queue` tasks are under way.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        identity: str | Path,
        functions: Functions,
        *,
        controller: str,
        position: Locator,
        classifier: Classifier | None = None,
        budget: str | Path | None = None,
        queue: int = 256,
        overrides: config.Overrides | None = None,
        link: Link | None = None,
    ) -> None:
        self._scenario = scenario = load_scenario(scenario, overrides)
        self._credentials = Credentials(identity, Role.VEHICLE)
        self._controller, self._position = checked_url(controller, "controller"), position
        own = scenario.vehicles
        cpu_ghz, self._power_w, self._tx_power_w = (
            sum(span) / 2 for span in (own.cpu_ghz, own.compute_power_w, own.tx_power_w)
        )
        self._core, self._link = Cores(functions, 1, 1e9 * cpu_ghz), link or Direct()
        store = Path(identity, "budget.sqlite") if budget is None else Path(budget)
        self.protector = Protector(scenario, classifier, store, self._credentials.holder.name)
        self._room, self._introduced = queue, False
        self._ask_from_s, self._trouble = 0.0, ""  # after the controller's last failure

    async def __aenter__(self) -> Self:
        self._client = Client(self._credentials, self._controller)
        inputs = self._scenario.cache.holds == "inputs"
        self._courier = Courier(self._client, self.protector, self._link, inputs)
        await self._send_beacon()
        self._beacons = asyncio.create_task(self._send_beacons())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._beacons.cancel()
        await asyncio.wait([self._beacons])
        await self._client.close()
        self._core.close()
        self.protector.close()

    async def run(self, fragments: Sequence[Fragment], deadline_s: float) -> list[Result]:
        """Run a task, and give one result for each fragment, or raise one `TaskError`.

        Where the scenario has `drop_late`, as it does by default, that is by the deadline.
        """
        released_s = time.monotonic()
        if not (1 <= len(fragments) <= MAX_FRAGMENTS and 1e-9 <= deadline_s <= 1e9):
            raise InputError(f"A task has 1 to {MAX_FRAGMENTS} fragments, and a deadline above 0.")
        parts = [Part.of(each, self.protector.level_of(each)) for each in fragments]
        for part in parts:
            if part.work.function not in self._core.functions:
                raise InputError(f"{part.work.function!r} is not among the vehicle's functions.")
        if self._room <= 0:
            raise OverloadError("Too many tasks are under way.")
        due_s, self._room = released_s + deadline_s, self._room - 1
        try:
            async with asyncio.timeout(deadline_s if self._scenario.drop_late else None):
                await self._start(parts, released_s, due_s)
                return await self._finish(parts, due_s)
        except TimeoutError:
            raise DeadlineError(f"The task was not done within {deadline_s:g} s.") from None
        finally:
            self._room += 1
            for part in parts:
                part.cancel()

    async def _start(self, parts: list[Part], released_s: float, due_s: float) -> None:
        try:
            placement = await self._ask(parts, released_s, due_s)
        except CallError as error:
            for part in parts:
                part.trouble = str(error)
            return
        last_s = due_s if self._scenario.drop_late else None
        for row, part in enumerate(parts):
            if placement.server[row] == NOWHERE:
                part.start_on_board(self._core, placement.speed[row])
            else:
                part.start_away(self._courier.offload(part, placement, row, last_s))
        await asyncio.sleep(0)  # so that the core's queue shows them

    async def _ask(self, parts: list[Part], released_s: float, due_s: float) -> Placement:
        now_s, here = time.monotonic(), locate(self._position, self._client.crs)
        if now_s < self._ask_from_s:
            raise CallError("unreachable", f"A moment ago: {self._trouble}")
        ask = Ask(
            x_m=here.x_m,
            y_m=here.y_m,
            deadline_s=max(due_s - released_s, 1e-9),
            waited_s=now_s - released_s,
            cpu_hz=self._core.cpu_hz,
            power_w=self._power_w,
            tx_power_w=self._tx_power_w,
            backlog_s=self._core.free_in_s()[0],
            unsent_bytes=self._courier.unsent_bytes,
            perturbations_left=self.protector.perturbations_for(parts),
            size_bytes=[len(part.work.data) for part in parts],
            cycles=[part.work.cycles for part in parts],
            result_bytes=[part.work.result_bytes for part in parts],
            level=[part.level for part in parts],
            content=[NO_CONTENT if p.level else content_of(p.work.digest) for p in parts],
        )
        slot_s, slack_s = self._scenario.slot_s, self._slack_s(parts, due_s)
        patience_s = min(slot_s + _ASK_S, slack_s if slack_s > slot_s + _MARGIN_S else math.inf)
        try:
            async with asyncio.timeout(patience_s):
                placement = await self._client.ask("/v1/place", ask, Placement)
        except TimeoutError:
            raise CallError("unreachable", "The controller did not answer in time.") from None
        except CallError as error:
            self._ask_from_s, self._trouble = time.monotonic() + _PAUSE_S, str(error)
            raise
        if any(len(each) != len(parts) for _, each in placement if isinstance(each, list)):
            raise CallError("malformed", "The controller answered for another task.")
        return placement

    async def _finish(self, parts: list[Part], due_s: float) -> list[Result]:
        """Wait for each part's first result. One that fails away runs on board, and so does one
        that is still away at the last moment when the core could make up for all of those."""
        while True:
            for part in parts:
                try:
                    part.collect()
                except WorkError as error:
                    raise TaskError(str(error)) from error
                if part.result is None and not part.attempts:
                    part.start_on_board(self._core)
            if not (attempts := [attempt for part in parts for attempt in part.attempts]):
                return [part.result for part in parts if part.result]
            away = [part for part in parts if part.result is None and not part.on_board]
            wait_s, overdue = None, False
            if away:
                slack_s = self._slack_s(away, due_s)
                overdue = slack_s < -_MARGIN_S  # the core cannot make it, so only waiting can
                wait_s = max(0.0, due_s - time.monotonic() if overdue else slack_s)
            done, _ = await asyncio.wait(attempts, timeout=wait_s, return_when="FIRST_COMPLETED")
            if not done and not (overdue and self._scenario.drop_late):
                away[-1].trouble = "The deadline drew near."
                away[-1].start_on_board(self._core)
                await asyncio.sleep(0)

    def _slack_s(self, parts: list[Part], due_s: float) -> float:
        """How long until the core must start on `parts` to be through by the deadline."""
        work_s = self._core.free_in_s()[0] + sum(self._core.service_s(p.work) for p in parts)
        return due_s - time.monotonic() - work_s - _MARGIN_S

    async def _send_beacons(self) -> None:
        scenario = self._scenario
        counted = (
            scenario.uavs.count or scenario.vehicles.v2v or scenario.rsus.association != "nearest"
        )
        while True:
            await asyncio.sleep(min(scenario.rsus.control_s if counted else math.inf, _BEACON_S))
            await self._send_beacon()

    async def _send_beacon(self) -> None:
        self._credentials.reread_revocations()
        with suppress(CallError, TimeoutError):  # a vehicle also works with no controller
            async with asyncio.timeout(_ASK_S):
                if not self._introduced:
                    await self._client.learn_servers()
                    self._introduced = True
                here = locate(self._position, self._client.crs)
                await self._client.ask("/v1/position", here, Association)
