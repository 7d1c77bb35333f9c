"""`kill -9` of the proxy or its recorder at random moments, with the store locked for part of the time and a cap on."""

import http.client
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext, suppress
from itertools import count

import psutil
import pytest

from captures.exchange import header
from captures.journal.files import files_in
from captures.store import Store
from captures.store.upkeep import damage
from tests.support.agent import ALWAYS, Agent, locked, next_call
from tests.support.command import cli
from tests.support.processes import eventually, local_folder, stored
from tests.support.wire import content, request, user

KILLS_EACH, CAP = 10, 3
GONE = (OSError, http.client.HTTPException)


class Traffic:
    """Agents whose every call fails, and one long reply. Each goes on with whichever proxy is up."""

    def __init__(self, proxy):
        self.proxy, self.is_over = proxy, threading.Event()
        # With the proxy that gave it and its time: the id of each whole answer, and each read of a long reply.
        self.answered, self.streamed = [], []
        self.turns_at_the_stop = []
        self._ids = count()

    def agents(self, name):
        while not self.is_over.is_set():
            opening = f"{name} {next(self._ids)}"
            agent = Agent(name and opening.replace(" ", "-"), ALWAYS, opening)
            while not self.is_over.wait(0.03) and self._ask(agent) != 422:
                pass

    def long_replies(self):
        while not self.is_over.wait(0.03):
            proxy, session = self.proxy, f"long-{next(self._ids)}"
            with suppress(*GONE), closing(proxy.open(request(user("long")), session)) as connection:
                response = connection.getresponse()
                while not self.is_over.is_set() and (data := response.read1()):
                    self.streamed.append((proxy, time.monotonic(), session, data))

    def _ask(self, agent):
        proxy, request_id = self.proxy, str(next(self._ids))
        with suppress(*GONE):
            answer = agent.ask(proxy, headers={"X-Request-Id": request_id})
            if not answer.is_broken:
                self.answered.append((proxy, time.monotonic(), request_id, answer.body))
                self.turns_at_the_stop += [(answer.error["code"], agent.turns)] if answer.status == 422 else []
                return answer.status
        return None


# Each seed takes a quarter of a minute, so `make test` has two and `make test-real` the rest.
LATER_SEEDS = [pytest.param(seed, marks=[pytest.mark.real, pytest.mark.sqlite_only]) for seed in range(2, 5)]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.sqlite_only), *LATER_SEEDS])
@pytest.mark.long
def test_nothing_older_than_a_second_is_lost_or_stored_twice_and_the_cap_holds(serve, backend, captures, seed):
    stream = [step for n in range(2000) for step in (content(f"{n} "), 0.02)]
    backend.reply = lambda got: stream if b'"long"' in got.body else next_call(got)
    chooser, traffic, killed_at = random.Random(seed), Traffic(serve("--max-errors", CAP)), {}

    def kill_at_a_random_moment():
        time.sleep(chooser.uniform(0, 1.8))
        proxy, victim = traffic.proxy, chooser.choice(["recorder", "proxy", "both"])
        if victim == "recorder":
            with suppress(psutil.NoSuchProcess):
                proxy.recorder.kill()
            return
        killed_at[proxy] = time.monotonic()
        proxy.kill() if victim == "both" else proxy.process.kill()
        traffic.proxy = serve("--max-errors", CAP)

    with ThreadPoolExecutor(3) as pool:
        working = [pool.submit(traffic.long_replies), *(pool.submit(traffic.agents, name) for name in ("named", None))]
        try:
            for is_locked, kills in zip((False, True, False, True), (2, 3, 2, KILLS_EACH - 7), strict=True):
                with locked(captures) if is_locked else nullcontext():
                    for _ in range(kills):
                        kill_at_a_random_moment()
            # So that each kind of check has something to find, however the moments fell.
            with locked(captures):
                stops = len(traffic.turns_at_the_stop)
                eventually(lambda: len(traffic.turns_at_the_stop) > stops + 2, 60)
                time.sleep(1)
                killed_at[traffic.proxy] = time.monotonic()
                traffic.proxy.kill()
        finally:
            traffic.is_over.set()
        for each in working:
            each.result()

    assert cli("sessions", "--captures", captures).returncode == 0
    assert files_in(local_folder(captures)) == []
    assert max(got.body.count(b'"tool_call_id"') for got in backend.received) == CAP
    assert set(traffic.turns_at_the_stop) == {("error_cap", CAP + 1)}
    exchanges = stored(captures)
    by_id = {header(each.request_headers, "x-request-id") or each.session: each for each in exchanges}
    assert len(by_id) == len(exchanges)
    safe = [(name, data) for proxy, at, name, data in traffic.answered if at < killed_at[proxy] - 1]
    assert safe and [by_id[name].response_body for name, _ in safe] == [data for _, data in safe]
    assert {by_id[name].outcome for name, _ in safe} <= {"ok", "stopped"}
    early = {}
    for proxy, at, session, data in traffic.streamed:
        if at < killed_at[proxy] - 1:
            early[session] = early.get(session, b"") + data
    assert all(by_id[session].response_body.startswith(data) for session, data in early.items())
    with Store(captures) as store:
        assert list(damage(store)) == []
