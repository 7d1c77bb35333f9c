"""The store of the monitor's and the search's benchmarks. It is built once and kept, and each run gets a copy."""

import argparse
import shutil
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import orjson

from benchmarks.scale.store import TURNS
from captures.recording import record
from captures.search.indexing import index_steps
from captures.store import Store
from tests.support.bench import exchange_of
from tests.support.wire import call, call_reply, called, result, system, tool, usage, user

KEPT = Path(__file__).parents[2] / ".benchmarks"
SOURCE = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")))
_FAILS_EVERY = 50


class Agent:
    """Reads a piece of Python's own library in each turn."""

    def __init__(self, name, number, result_chars):
        self.turn, self._name, self._number, self._result_chars = 0, name, number, result_chars
        opening = [system(f"You are a careful agent. {SOURCE[:4000]}"), user(name)]
        body = {"model": f"m{number % 3}", "stream": True, "tools": [tool("read_file")], "messages": opening}
        # Without the end of its list, so that a turn's messages can be added.
        self._history = bytearray(orjson.dumps(body)[:-2])

    def next_turn(self):
        """Its request and its reply."""
        body = bytes(self._history) + b"]}"
        return body, call_reply(self.advance(), usage=usage(len(body) // 4, 20))

    def advance(self):
        """Adds a call and its result to the history."""
        self.turn += 1
        made = call("read_file", f'{{"path": "src/{self._name}/{self.turn}.py"}}', f"{self._name}-{self.turn}")
        start = (self._number * TURNS + self.turn) * 7919 % (len(SOURCE) - self._result_chars)
        output = f"step {self.turn % 200}\n{SOURCE[start : start + self._result_chars]}"
        outcome = {"output": output, "exit_code": int(self.turn % _FAILS_EVERY == 0)}
        answer = {"error": "quota exceeded"} if (self._number, self.turn) == (7, 3) else outcome
        self._history += b"," + orjson.dumps([called(made), result(answer, made["id"])])[1:-1]
        return made


def parser_of(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--turns", type=int, default=5000, help="of the long session")
    parser.add_argument("--exchanges", type=int, default=100_000, help="in the store")
    parser.add_argument("--result-chars", type=int, default=300, help="of each tool result")
    parser.add_argument("--kept", type=Path, default=KEPT, help="the folder in which built stores are kept")
    return parser


def long_agent(options, turns_done=0):
    agent = Agent("long", 0, options.result_chars)
    for _ in range(turns_done):
        agent.advance()
    return agent


@contextmanager
def copy_of_the_store(options):
    kept = options.kept / f"{options.exchanges}-{options.turns}-{options.result_chars}"
    if not kept.exists():
        options.kept.mkdir(parents=True, exist_ok=True)
        print(f"Building {kept}. Remove it when the store's format changes", flush=True)
        with tempfile.TemporaryDirectory(dir=options.kept) as folder:
            _build(Path(folder, "captures"), options)
            Path(folder, "captures").rename(kept)
    print(f"{options.exchanges:,} exchanges, {options.turns:,} of them in one session", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(kept, Path(folder, "captures"))


def _build(captures, options):
    clock, began = iter(range(int(time.time()) - options.exchanges, 2**62)), time.process_time()
    with Store(captures, write=True) as store:

        def work(name, agent, turns):
            with store.db.writing():
                for _ in range(turns):
                    record(store, exchange_of(*agent.next_turn(), named_session=name, started_at=next(clock)))

        for number in range((options.exchanges - options.turns) // TURNS):
            work(f"s{number}", Agent(f"s{number}", number, options.result_chars), TURNS)
        work("long", long_agent(options), options.turns)
        recorded, size = time.process_time(), store.db.used_bytes()
        turns = sum(index_steps(store))
        share, index_bytes = (time.process_time() - recorded) / (recorded - began), store.db.used_bytes() - size
    print(f"Built in {time.process_time() - began:.0f} s of CPU")
    print(f"The index: {share:.0%} of the CPU of recording, {index_bytes / turns:.0f} bytes a turn")
