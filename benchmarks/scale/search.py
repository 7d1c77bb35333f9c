"""Search, filters and statistics on a large store, and what its index costs.

python -m benchmarks.scale.search [EXCHANGES [TURNS_OF_THE_LONG_SESSION]]
"""

import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import orjson

from benchmarks.scale.store import TURNS, command_s, seconds
from captures.recording import record
from captures.search.indexing import index_steps
from captures.store import Store
from tests.support.bench import exchange_of
from tests.support.processes import Served
from tests.support.wire import call, call_reply, called, result, system, tool, user

SOURCE = "".join(path.read_text() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")))
RESULT_CHARS = 600
QUERIES = {
    "a word in one turn": "quota exceeded",
    "common words": "self return",
    "a word in every turn": "read_file",
    "the shared system prompt": "careful agent",
    "all over the long session": "step 77",
    "a word that is nowhere": "self xyzzy",
}


def record_session(store, name, turns, number):
    """Each result is a piece of Python's own library."""
    body = bytearray(orjson.dumps({"model": f"m{number % 3}", "stream": True, "tools": [tool("read_file")]})[:-1])
    body += b',"messages":' + orjson.dumps([system(f"You are a careful agent. {SOURCE[:4000]}"), user(name)])[:-1]
    with store.db.writing():
        for turn in range(turns):
            made = call("read_file", f'{{"path": "src/{name}/{turn}.py"}}', f"{name}-{turn}")
            record(store, exchange_of(bytes(body) + b"]}", call_reply(made), named_session=name))
            start = (number * TURNS + turn) * 7919 % (len(SOURCE) - RESULT_CHARS)
            text = f"step {turn % 200}\n{SOURCE[start : start + RESULT_CHARS]}"
            answer = {"error": "quota exceeded"} if (number, turn) == (7, 3) else text
            body += b"," + orjson.dumps([called(made), result(answer, made["id"])])[1:-1]


def main(exchanges=100_000, long_turns=5000):
    with tempfile.TemporaryDirectory() as folder:
        captures = Path(folder, "captures")
        with Store(captures, write=True) as store:
            began = time.process_time()
            for number in range((exchanges - long_turns) // TURNS):
                record_session(store, f"s{number}", TURNS, number)
            record_session(store, "long", long_turns, 0)
            recorded, size = time.process_time(), store.db.used_bytes()
            assert sum(index_steps(store)) == exchanges
            share, index_bytes = (time.process_time() - recorded) / (recorded - began), store.db.used_bytes() - size
        print(f"{exchanges:,} exchanges, {long_turns:,} of them in one session")
        print(f"The index: {share:.0%} of the CPU of making the store, {index_bytes / exchanges:.0f} bytes a turn")
        ui, where = Served(["ui"], captures, Path(folder, "log")), ("--captures", captures)
        try:
            print(f"The monitor's first page: {seconds(lambda: ui.get('/_tachograph/'), 5) * 1e3:.0f} ms")
            for name, words in QUERIES.items():
                page = f"/_tachograph/?{urlencode({'q': words})}"
                assert (b"turn?id=" in ui.get(page).body) == ("xyzzy" not in words)
                page_s, run_s = seconds(lambda page=page: ui.get(page), 5), command_s("search", words, *where)
                print(f"Search for {name}: the page {page_s * 1e3:.0f} ms, the command {run_s * 1e3:.0f} ms")
        finally:
            ui.kill()
        commands = ["show s0", "sessions --json", "sessions --failed-tool read_file", "sessions --model m1 --since 1d"]
        for words in (*commands, "stats", "stats --by tool"):
            print(f"{words}: {command_s(*words.split(), *where):.2f} s")
        print(f"rm s1: {command_s('rm', 's1', *where, times=1):.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
