from datetime import date, timedelta

import pytest

from captures.recording import record
from captures.store import Store
from tests.support.hermes import TOOL_LOOP, Hermes, scripted
from tests.support.processes import stored

pytestmark = pytest.mark.real


def a_day_older(folder, copy):
    """The same recording, as Hermes would have made it yesterday."""
    today, yesterday = (day.strftime("%A, %B %d, %Y").encode() for day in (date.today(), date.today() - timedelta(1)))
    dated = 0
    with Store(folder) as store, Store(copy, write=True) as older:
        for entry in store.raw.entries():
            exchange = store.raw.load(entry.seq)
            dated += today in exchange.request_body
            exchange.request_body = exchange.request_body.replace(today, yesterday)
            exchange.started_at -= 86400
            record(older, exchange)
    assert dated


def test_hermes_makes_the_same_calls_against_yesterdays_recording(hermes, backend, listen, tmp_path):
    backend.reply = scripted(*TOOL_LOOP)
    assert hermes.run("Write the file", "--backend", backend.url).returncode == 0
    backend.close()
    a_day_older(hermes.captures, tmp_path / "older")
    player = listen("playback", "last", folder=tmp_path / "older")
    fresh = Hermes(tmp_path / "elsewhere", tmp_path / "second", hermes.program)

    done = fresh.run("Write the file", "--backend", player.url)

    assert done.returncode == 0, done.stdout + done.stderr
    assert (fresh.work / "made.txt").exists()
    first, second = ([e.tool_calls for e in stored(h.captures) if e.role == "main"] for h in (hermes, fresh))
    assert (len(first), first) == (3, second)
