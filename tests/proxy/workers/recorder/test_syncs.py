"""When files are synced and deleted, which decides what a power cut takes, and what a stuck disk holds up."""

import os
import subprocess

import pytest

from captures.journal.files import files_in
from tests.support.agent import Agent, locked, next_call
from tests.support.processes import COMMAND, eventually, stored

pytestmark = pytest.mark.sqlite_only

# Notes each call. While a file has the call's name, the call waits, or fails if the file says so.
WATCHED = """
import os, time
from pathlib import Path

here = Path(__file__).parent

def watched(name, path_of, suffix):
    def call(target, real=getattr(os, name), **options):
        if str(path_of(target)).endswith(suffix):
            with (here / "calls").open("a") as calls:
                print(name, file=calls)
            if (here / f"{name}-fails").exists():
                raise OSError(5, "Input/output error")
            while (here / f"{name}-hangs").exists():
                time.sleep(0.01)
        return real(target, **options)

    setattr(os, name, call)

watched("fsync", lambda descriptor: os.readlink(f"/proc/self/fd/{descriptor}"), "-wal")
watched("unlink", os.fspath, ".journal")
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WATCHED)
    return {"PYTHONPATH": str(tmp_path)}


@pytest.fixture
def calls(tmp_path):
    (tmp_path / "calls").touch()
    return lambda: (tmp_path / "calls").read_text().split()


@pytest.mark.parametrize("fault", ["hangs", "fails"])
def test_a_file_goes_only_after_a_sync_of_the_log_which_no_request_waits_for(
    serve, backend, captures, tmp_path, env, calls, fault
):
    proxy, agent, backend.reply = serve("--max-turns", 3, env=env), Agent("s"), next_call
    (tmp_path / f"fsync-{fault}").touch()
    assert agent.statuses(proxy) == [200]
    assert eventually(calls)[0] == "fsync"
    assert agent.statuses(proxy, proxy, proxy) == [200, 200, 422]
    proxy.hears_of(4)
    assert (len(files_in(captures)), "unlink" in calls()) == (4, False)
    (tmp_path / f"fsync-{fault}").unlink()
    eventually(lambda: not files_in(captures))
    done = calls()
    assert (proxy.stop(), calls()) == (0, done)


@pytest.mark.parametrize("taker", ["proxy", "command"])
def test_so_does_a_file_that_a_dead_proxy_left(serve, captures, env, calls, taker):
    proxy = serve()
    with locked(captures):
        proxy.send()
        eventually(lambda: proxy.metric("recorder_journal_bytes") and not proxy.health()["backlog_bytes"])
        proxy.kill()
    if taker == "proxy":
        serve(env=env)
    else:
        subprocess.run([*COMMAND, "sessions", "--captures", captures], env=os.environ | env, check=True)
    eventually(lambda: not files_in(captures))
    assert (calls(), len(stored(captures))) == (["fsync", "unlink"], 1)
