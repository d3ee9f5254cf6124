"""Servers killed under load."""

import asyncio
from collections import Counter
from urllib.parse import urlsplit

from tests.live.site import EAST, WEST, Site, until
from wayside.live.tasks import Fragment, TaskError

TASKS = 10_000


async def test_every_task_ends_exactly_once_through_both_kills(tmp_path):
    ends, places, numbers = Counter(), [], iter(range(TASKS))

    async def keep_busy(vehicle):
        for number in numbers:
            data = b"task %d" % number
            try:
                (result,) = await vehicle.run([Fragment("reverse", data, 1e6, level=1)], 60)
            except TaskError:
                places.append("error")
            else:
                assert result.data == data[::-1]
                places.append(result.server or "local")
            ends[number] += 1
            if len(places) in kills:
                kills[len(places)].child.kill()

    async def back_at_the_edge():
        return (await east.run([Fragment("reverse", b"", 1e6, level=1)], 60))[0].server == "east"

    with Site(tmp_path) as site:
        site.start_controller("rsu")
        site.start_edge("rsu", "west"), site.start_edge("rsu", "east")
        await site.until_up("west", "east")
        kills = {1500: site.edges["west"], 4000: site.controller}
        async with site.vehicle("a", WEST) as west, site.vehicle("b", EAST) as east:
            await asyncio.gather(*(keep_busy(vehicle) for vehicle in [west, east] * 16))
            site.start_controller("rsu", port=urlsplit(site.url).port)
            await until(back_at_the_edge)

    assert ends == Counter(range(TASKS))
    assert "error" not in places  # the core on board can do all that is lost
    assert {"west", "east"} <= set(places[:1500])
    assert set(places[1600:4000]) == {"east", "local"}
    assert set(places[4100:]) == {"local"}
