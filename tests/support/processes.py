"""The real `tachograph` command where it listens, or where a test acts on it while it runs."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

import tachograph
from tests.support.command import PRODUCT
from tests.support.starting.server import Forked, can_fork
from tests.support.wire import CHAT, request

COMMAND = [sys.executable, "-P", "-m", "tachograph"]


def eventually(condition, seconds=20):
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "the condition never came true"
        # Each look takes time from the process that it waits for.
        time.sleep(min(0.01 + waited / 2, 0.1))
    return value


def local_folder(captures):
    """The store's folder, or the one that goes with its database."""
    return getattr(captures, "folder", captures)


def stored(folder, session=None):
    with tachograph.open(folder) as captures:
        return list(captures.exchanges(session))


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes
    is_broken: bool

    @property
    def error(self):
        """The error in the body, or in its last event."""
        return json.loads(self.body.strip().rsplit(b"\n\n", 1)[-1].removeprefix(b"data: "))["error"]


class Served:
    """A command that listens, in a process group of its own.

    It starts as a user's would, unless `may_fork` is set and nothing in `env` is read as Python starts.
    Only then can it run `under` a context, as `cli` does.
    """

    def __init__(self, arguments, captures, log_path, env=None, port=0, *, may_fork=False, under=nullcontext):
        self.captures, self._log_path = captures, log_path
        self._is_forked = may_fork and can_fork(os.environ | (env or {}))
        words = [*map(str, arguments), "--port", str(port), "--captures", str(captures)]
        # Loading the machine's certificates is a good part of a start.
        env = os.environ | {"SSL_CERT_FILE": os.devnull} | (env or {})
        with log_path.open("wb") as log, Path(os.devnull).open() as nothing:
            if self._is_forked:
                self.process = Forked(PRODUCT.address, ["tachograph", *words], (nothing, log, log), env, under=under)
            else:
                assert under is nullcontext
                streams = {"stdin": nothing, "stdout": log, "stderr": log}
                self.process = subprocess.Popen([*COMMAND, *words], env=env, start_new_session=True, **streams)
        found = eventually(lambda: re.search(r"http://[\d.]+:(\d+)", self.log) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(found[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def memory_mb(self):
        assert not self._is_forked, "mark the test `fresh_start`"
        return psutil.Process(self.process.pid).memory_info().rss >> 20

    @property
    def recorder(self):
        """Waits until it runs its own program. Suspending it before that would suspend the proxy too."""

        def is_recorder(child):
            with suppress(psutil.NoSuchProcess):
                return "proxy.workers.recorder" in child.cmdline() or child.name() == "recorder"

        return eventually(lambda: next(filter(is_recorder, psutil.Process(self.process.pid).children()), None))

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)

    def open(self, body=None, session=None, path=CHAT, method="POST", headers=None):
        """Sends a request, and returns the connection."""
        body = request() if body is None and method == "POST" else body
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, (f"/s/{session}" if session else "") + path, data, headers or {})
        return connection

    def send(self, *arguments, **options):
        with closing(self.open(*arguments, **options)) as connection:
            response, parts, is_broken = connection.getresponse(), [], False
            try:
                while data := response.read1():
                    parts.append(data)
                is_broken = bool(response.length)
            except (http.client.IncompleteRead, ConnectionError):
                is_broken = True
            return Answer(response.status, response.headers, b"".join(parts), is_broken)

    def get(self, path, **options):
        return self.send(path=path, method="GET", **options)

    def health(self):
        return json.loads(self.get("/_tachograph/health").body)

    def metric(self, name, **labels):
        lines = (line for line in self.get("/metrics").body.decode().split("\n") if name in line)
        families = text_string_to_metric_families("\n".join(lines))
        samples = (sample for family in families for sample in family.samples if sample.name == f"tachograph_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def exchanges(self, count=1):
        """Waits until that many are stored."""
        return eventually(lambda: found if len(found := stored(self.captures)) >= count else None, 60)

    def hears_of(self, count):
        """Waits until the proxy knows that so many turns are stored. It learns that after the store has them."""
        eventually(lambda: self.metric("requests_total") == count, 60)

    def stop(self):
        self.process.terminate()
        return self.process.wait(40)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
