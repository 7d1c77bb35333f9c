"""An agent that calls a tool at each turn, the backend that plays along, and a store that will not be written."""

import os
import sqlite3
from contextlib import closing, contextmanager, suppress
from functools import partial

import psutil

from captures.store import Store
from tachograph.places import captures_location
from tests.support.processes import eventually
from tests.support.wire import (
    call,
    call_reply,
    called,
    request,
    result,
    usage,
    user,
)

_OTHERS = """
FROM pg_stat_activity
WHERE datname = current_database() AND backend_type = 'client backend' AND pid NOT IN (pg_backend_pid(), ?)
"""


def made(turn):
    return call(arguments={"title": f"book {turn}"}, id=f"c{turn}")


def next_call(received):
    return call_reply(made(received.body.count(b'"tool_call_id"')), usage=usage(90, 10))


class Agent:
    """The calls of the turns in `failing` fail."""

    def __init__(self, session, failing=(), opening=None):
        self.session, self.failing, self.turns = session, failing, 0
        self.history = [user(opening or f"Go, {session}")]

    def ask(self, proxy, **options):
        answer = proxy.send(request(*self.history), self.session, **options)
        if answer.status == 200 and not answer.is_broken:
            self.take_reply()
        return answer

    def take_reply(self):
        outcome = {"error": "no"} if self.turns in self.failing else f"shelf {self.turns}"
        self.history += [called(made(self.turns)), result(outcome, f"c{self.turns}")]
        self.turns += 1

    def statuses(self, *proxies):
        return [self.ask(proxy).status for proxy in proxies]


ALWAYS = range(10**6)


@contextmanager
def locked(captures):
    with Store(captures, write=True) as store, store.db.writing():
        yield store


def suspend_without_a_lock(proxy, holder=None):
    """Suspends the recorder where it has no lock on the store and cannot be given one. `holder` is a `locked` store."""
    recorder, location = proxy.recorder, captures_location(os.fspath(proxy.captures))

    def stops_without_a_lock():
        recorder.suspend()
        eventually(lambda: all(_has_status(thread.id, psutil.STATUS_STOPPED) for thread in recorder.threads()))
        return (_server_is_free if location.is_shared else _file_is_free)(location, holder) or recorder.resume()

    eventually(stops_without_a_lock)


def _has_status(pid, status):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == status


def _server_is_free(location, holder):
    with Store(location) as store:
        column = partial(store.db.column, parameters=[holder.db.value("SELECT pg_backend_pid()") if holder else 0])
        # The server would grant a lock that the recorder was waiting for, as soon as the holder lets go.
        column(f"SELECT pg_cancel_backend(pid) {_OTHERS} AND wait_event = 'advisory'")
        # One that is asleep has read all that it was sent.
        have_read = all(_has_status(pid, psutil.STATUS_SLEEPING) for pid in column(f"SELECT pid {_OTHERS}"))
        return have_read and set(column(f"SELECT state {_OTHERS}")) <= {"idle", "idle in transaction (aborted)"}


def _file_is_free(location, holder):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(location.folder / "captures.db", 0)) as probe:
        return not probe.execute(f"PRAGMA wal_checkpoint({'PASSIVE' if holder else 'TRUNCATE'})").fetchone()[0]


def failing_history(errors):
    steps = [
        (called(call(arguments={"title": f"{n}"}, id=f"c{n}")), result({"error": "no"}, f"c{n}")) for n in range(errors)
    ]
    return request(user("Go"), *(message for step in steps for message in step))
