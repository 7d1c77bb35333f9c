"""Search, filters and statistics on a large store. Exits 1 if a search in the monitor misses its limit."""

import sys
from urllib.parse import urlencode

from benchmarks.scale.large_store import copy_of_the_store, parser_of
from benchmarks.scale.store import command_s, seconds
from tests.support.processes import Served

MAX_SEARCH_S = 0.3
QUERIES = {
    "a word in one turn": "quota exceeded",
    "common words": "self return",
    "a word in every turn": "read_file",
    "the shared system prompt": "careful agent",
    "all over the long session": "step 77",
    "a word that is nowhere": "self xyzzy",
}


def main():
    has_missed = False
    with copy_of_the_store(parser_of(__doc__).parse_args()) as captures:
        ui, where = Served(["ui"], captures, captures.with_name("log")), ("--captures", captures)
        try:
            print(f"The monitor's first page: {seconds(lambda: ui.get('/_tachograph/'), 5) * 1e3:.0f} ms")
            for name, words in QUERIES.items():
                page = f"/_tachograph/?{urlencode({'q': words})}"
                assert (b"turn?id=" in ui.get(page).body) == ("xyzzy" not in words)
                page_s = seconds(lambda page=page: ui.get(page), 5)
                has_missed |= page_s > MAX_SEARCH_S
                limit = f"{'MISSES' if page_s > MAX_SEARCH_S else 'limit'} {MAX_SEARCH_S}"
                run_s = command_s("search", words, *where, times=1)
                print(f"Search for {name}: the page {page_s:.3f} s ({limit}), the command {run_s:.2f} s", flush=True)
        finally:
            ui.kill()
        commands = ["show s0", "sessions --json", "sessions --failed-tool read_file", "sessions --model m1 --since 1d"]
        for words in (*commands, "stats", "stats --by tool"):
            print(f"{words}: {command_s(*words.split(), *where, times=1):.2f} s")
        print(f"rm s1: {command_s('rm', 's1', *where, times=1):.2f} s")
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
