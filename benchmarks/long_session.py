"""How the store, the recorder's CPU per turn and each command grow when one session gets ten times as long.

Arguments that it does not know go to `tachograph serve`.
"""

import argparse
import json
import random
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from captures.store import Store
from captures.store.disk import FILE_NAME
from tests.support.backend import Backend
from tests.support.processes import COMMAND, Served, eventually
from tests.support.wire import TOOLS, call, call_reply, called, request, result, system, usage, user

MAX_STORE_RATIO, MAX_CPU_RATIO = 12, 3
# The recorder catches up this often, so that it does not save work on a long backlog.
_SETTLE_EVERY = 10
MAX_TIME_RATIO, MAX_MB = 12, 200
COMMANDS = (
    "show long",
    "explain long",
    *(f"report long -o out.{ending}" for ending in ("html", "md", "json", "csv")),
    "export long",
    *(f"export long --format {name}" for name in ("csv", "parquet", "sharegpt")),
    "export long --redact",
    "export long -o ../long.tacho",
    "reanalyse long",
    "import ../long.tacho --captures new",
    "check long --max-errors 0",
    "show long --turn {turns}",
    "replay long --turn {turns} --backend {backend}",
    "verify",
    "rm long",
)
# They write each turn's whole request, so their output grows a hundredfold.
WHOLE_REQUESTS = ("export long --raw", "export long --format har", "export long --format requests")
# A child's peak starts at the size of the process that it was forked from, so a small one stands between.
_WATCH = """
import resource, subprocess, sys, time
began, size = time.monotonic(), 0
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, bufsize=0) as job:
    while data := job.stdout.read(1 << 20):
        size += len(data)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
peak_mb = used.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
print(time.monotonic() - began, used.ru_utime + used.ru_stime, peak_mb, size / 1e6)
sys.exit(job.returncode)
"""


class Mark(NamedTuple):
    turns: int
    request_bytes: int
    store_bytes: int
    cpu_s_per_turn: float
    memory_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.turns:,} turns: request {self.request_bytes / 1e6:.2f} MB, store {self.store_bytes / 1e6:.2f} MB, "
            f"recorder {self.cpu_s_per_turn * 1e3:.2f} ms of CPU a turn and {self.memory_bytes >> 20} MB"
        )


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    printed_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} of CPU), {self.peak_mb:.0f} MB"


def opening(turn: int, clock: str | None) -> bytes:
    """A request up to the end of its first user message. The time stands in the part that `clock` names."""
    now = f"It is {turn // 3600:02}:{turn // 60 % 60:02}:{turn % 60:02}."
    messages = [system(now)] if clock == "system" else []
    messages.append(user(f"Read every file. {now}" if clock == "user" else "Read every file"))
    timer = {"type": "function", "function": {"name": "set_timer", "description": now}}
    return json.dumps(request(*messages, tools=[timer, *TOOLS] if clock == "tools" else TOOLS)).encode()[:-2]


def measure(proxy: Served, backend: Backend, options: argparse.Namespace, stores: Path) -> list[Mark]:
    """At a tenth of the turns and at all of them, where it copies the store into `stores`.

    CPU is the mean over the twentieth of the turns before each.
    """
    turns, history = options.turns, b""
    chooser, window, marks, before = random.Random(0), turns // 20, [], 0.0
    for turn in range(1, turns + 1):
        body = b"%s%s]}" % (opening(turn, options.clock), history)
        made = call(arguments={"title": f"book {turn}"}, id=f"call_{chooser.randbytes(12).hex()}")
        backend.reply = call_reply(made, usage=usage(len(body), 20))
        answer = proxy.send(body, "long")
        if answer.status != 200:
            raise RuntimeError(f"turn {turn} got status {answer.status}")
        backend.received.clear()
        is_mark, opens_window = turn in (turns // 10, turns), turn + window in (turns // 10, turns)
        if is_mark or opens_window or turn % _SETTLE_EVERY == 0:
            eventually(lambda: not (health := proxy.health())["backlog"] and not health["in_flight"])
        if opens_window:
            before = sum(proxy.recorder.cpu_times()[:2])
        if is_mark:
            cpu_s = (sum(proxy.recorder.cpu_times()[:2]) - before) / window
            with Store(proxy.captures) as store:
                marks.append(Mark(turn, len(body), store.db.used_bytes(), cpu_s, proxy.recorder.memory_info().rss))
            copy_store(proxy.captures, stores / str(turn))
        output = result(chooser.randbytes(options.result_bytes // 2).hex(), made["id"])
        history += b", " + json.dumps([called(made), output]).encode()[1:-1]
    return marks


def copy_store(source: Path, target: Path) -> None:
    target.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(source / FILE_NAME)) as old, closing(sqlite3.connect(target / FILE_NAME)) as new:
        old.backup(new)


def record(backend: Backend, stores: Path, options: argparse.Namespace, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        proxy = Served(["serve", "--backend", backend.url, *flags], Path(folder, "captures"), Path(folder, "log"))
        try:
            short, long = measure(proxy, backend, options, stores)
        finally:
            proxy.kill()
    print(short, long, sep="\n")
    print(f"The store grew {long.store_bytes / short.store_bytes:.1f} times (limit {MAX_STORE_RATIO})")
    print(f"CPU a turn grew {long.cpu_s_per_turn / short.cpu_s_per_turn:.1f} times (limit {MAX_CPU_RATIO})")


def cost_of(command: str, store: Path, backend: Backend) -> Cost:
    """On a copy of the store, since some commands change it."""
    folder, words = store / "work", shlex.split(command.format(turns=store.name, backend=backend.url))
    shutil.rmtree(folder, ignore_errors=True)
    copy_store(store, folder / "captures")
    words += [] if "--captures" in words else ["--captures", "captures"]
    done = subprocess.run([sys.executable, "-c", _WATCH, *COMMAND, *words], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{command}` exited with {done.returncode}: {done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def time_commands(stores: list[Path], backend: Backend, only: str) -> None:
    print(f"Commands at {stores[0].name} and {stores[1].name} turns (limits {MAX_TIME_RATIO} times and {MAX_MB} MB)")
    for command in filter(re.compile(only).search, COMMANDS + WHOLE_REQUESTS):
        short, long = (cost_of(command, store, backend) for store in stores)
        line = f"{command}: {short}; {long}; {long.wall_s / short.wall_s:.1f} times"
        line += f" ({long.cpu_s / short.cpu_s:.1f} by CPU)"
        if command in WHOLE_REQUESTS:
            line += f", for {short.printed_mb:,.0f} and {long.printed_mb:,.0f} MB of output"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--turns", type=int, default=5000)
    parser.add_argument("--result-bytes", type=int, default=16, help="random hex digits in each tool result")
    parser.add_argument("--clock", choices=("system", "tools", "user"), help="the part that changes at every turn")
    parser.add_argument("--keep", type=Path, help="keep the two stores in this folder, or use those that it has")
    parser.add_argument("--only", default="", metavar="PATTERN", help="time only the commands that match")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch, closing(Backend()) as backend:
        folder = (options.keep or Path(scratch)).resolve()
        stores = [folder / str(turns) for turns in (options.turns // 10, options.turns)]
        if not all((store / FILE_NAME).exists() for store in stores):
            record(backend, folder, options, flags)
        time_commands(stores, backend, options.only)


if __name__ == "__main__":
    main()
