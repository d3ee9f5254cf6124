import asyncio
import inspect
import socket

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run `async def` tests in a loop of their own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(
        test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters})
    )
    return True


@pytest.fixture
def dead_url():
    """A port that is held, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A steered controller, the RSUs west and east, and the cloud. The first two are tapped."""
    from tests.live.site import HERE, Site

    with Site(tmp_path_factory.mktemp("site")) as site:
        site.start_controller(f"{HERE / 'tapped.py'}:Steered")
        site.start_edge("rsu", "west", functions="tapped.py")
        site.start_edge("rsu", "east", "--queue", 8)
        site.start_edge("cloud", "cloud")
        asyncio.run(site.until_up("west", "east", "cloud"))
        yield site
        assert [server.stop() for server in (*site.edges.values(), site.controller)] == [0] * 4
