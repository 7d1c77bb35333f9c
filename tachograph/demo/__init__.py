"""A small agent and a simulated backend, with the real proxy between them."""

from pathlib import Path

from captures.exchange import new_id
from proxy.backend import Backend
from proxy.server import Proxy
from proxy.settings import Settings
from tachograph.demo.agent import run_agent
from tachograph.demo.backend import simulated_backend


async def record_demo(captures: Path) -> str:
    """Returns the session's id."""
    session = new_id()
    async with simulated_backend() as url:
        settings = Settings(Backend.parse(url), captures, port=0, session=session, label="demo-simulated")
        async with Proxy(settings) as proxy:
            await run_agent(f"http://127.0.0.1:{proxy.port}/v1")
    return session
