"""How many agent turns a second one database takes from 1, 2 and 4 recorders.

    python -m benchmarks.store_writes [--store postgresql|sqlite] [--unnamed] [--seconds 10]

It starts the tests' own PostgreSQL server, with fsync on; `make test-real` installs that. Each recorder is the real
process. It gets what a guarded proxy journals: the request, for a verdict, and then the whole exchange. Recorders and
server share this machine's processors, so the processor time of each is given too.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import psutil

from captures.exchange import Exchange, new_id
from captures.journal.files import JournalFile, session_key
from captures.journal.frames import head_frame, reply_frame, request_frames
from captures.sessions.limits import Limits
from captures.store import Store
from captures.store.location import Location
from captures.store.writers import WriterLock
from proxy.workers.recorder.link import RecorderProcess
from proxy.workers.recorder.messages import Notice, Status, Stored, Verdict
from tachograph.places import captures_location
from tests.support.bench import exchange_of
from tests.support.postgres import running_server
from tests.support.wire import call, call_reply, called, content, request, result, system, tool, usage, user

TURNS, TOOLS, CHUNKS = 30, 20, 200
LIMITS = Limits(max_errors=1000)
_OPENING = b"TASK_NUMBER"


def session_of_an_agent() -> list[Exchange]:
    """A long system prompt and many tools; each turn streams text and a call, and adds a result to the history."""
    chooser = random.Random(0)
    words = ["".join(chooser.choices("etaoinshrdlucmfw", k=chooser.randint(2, 9))) for _ in range(3000)]

    def prose(count: int) -> str:
        return " ".join(chooser.choices(words, k=count))

    tools = [tool(f"tool_{n}", {"path": {"type": "string", "description": prose(150)}}) for n in range(TOOLS)]
    history, exchanges = [system(prose(2000)), user(f"{_OPENING.decode()} {prose(50)}")], []
    for turn in range(TURNS):
        made = call(f"tool_{turn % TOOLS}", {"path": prose(5)}, f"call_{turn}")
        said = [f" {prose(1)}" for _ in range(CHUNKS)]
        chunks = [*map(content, said), *call_reply(made, usage=usage(9000 + 700 * turn, CHUNKS + 20))[1:]]
        exchanges.append(exchange_of(request(*history, tools=tools), chunks))
        history += [called(made) | {"content": "".join(said)}, result(prose(300), made["id"])]
    return exchanges


def traffic(pattern: list[Exchange], is_named: bool) -> Iterator[Exchange]:
    for exchange in cycle(pattern):
        if exchange is pattern[0]:
            session = new_id()
        body = exchange.request_body.replace(_OPENING, session.encode())
        name = session if is_named else None
        yield replace(exchange, id=new_id(), started_at=time.time(), named_session=name, request_body=body)


async def ask(recorder: RecorderProcess, notice: Notice) -> Stored | Verdict:
    recorder.send([notice])
    while answers := await recorder.receive():
        for answer in answers:
            if isinstance(answer, Stored) and (answer.failure or not answer.summary or answer.summary.not_analysed):
                raise SystemExit(f"a turn was not stored whole: {answer}")
            if not isinstance(answer, Status):
                return answer
    raise SystemExit("a recorder died")


async def feed(recorder: RecorderProcess, lock: WriterLock, home: Path, exchanges: Iterator[Exchange], until: float):
    """Returns how long each verdict took."""
    waits = []
    while (began := time.monotonic()) < until:
        exchange = next(exchanges)
        file = JournalFile.named(home, lock.id, 0, len(waits), session_key(exchange.named_session))
        size = file.append(0, [*request_frames(exchange), head_frame(replace(exchange, ending=None, status=None))])
        verdict = await ask(recorder, Notice(file.name, size, [], False, True))
        if not isinstance(verdict, Verdict) or verdict.stop:
            raise SystemExit(f"a request was not let through: {verdict}")
        waits.append(time.monotonic() - began)
        size = file.append(size, [reply_frame(exchange.response_body, exchange.reads), head_frame(exchange)])
        await ask(recorder, Notice(file.name, size, [], True, False))
        file.discard()
    return waits


def processor_s(program: str) -> float:
    """Of this process's descendants that run it."""
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if child.name().startswith(program):
                total += sum(child.cpu_times()[:4])
    return total


async def measure(location: Location, count: int, pattern: list[Exchange], options: argparse.Namespace) -> str:
    Store(location, write=True).close()
    # Each has a folder of its own, as a replica has, unless that folder is the store.
    places = [
        replace(location, folder=location.folder / f"{n}") if location.is_shared else location for n in range(count)
    ]
    feeds, recorders = [], []
    for place in places:
        (lock := WriterLock(place.folder)).hold()
        recorders.append(recorder := await RecorderProcess.start("proxy.workers.recorder", place, lock.id, False))
        recorder.send([LIMITS])
        await recorder.receive()
        feeds.append(partial(feed, recorder, lock, place.folder, traffic(pattern, not options.unnamed)))
    began, before = time.monotonic(), [processor_s(program) for program in ("python", "postgres")]
    until = began + options.seconds
    fed = await asyncio.gather(*(each(until) for each in feeds))
    took_s, after = time.monotonic() - began, [processor_s(program) for program in ("python", "postgres")]
    for recorder in recorders:
        await recorder.end(grace_s=5)
    waits = [wait for each in fed for wait in each]
    with Store(location) as store:
        turns, size = store.db.value("SELECT count(*) FROM turns WHERE outcome = 'ok'"), store.db.used_bytes()
    if turns != len(waits):
        raise SystemExit(f"{len(waits)} turns were sent, and {turns} are stored")
    recorder_ms, server_ms = ((end - start) / turns * 1000 for start, end in zip(before, after, strict=True))
    return (
        f"{count:>9} {turns / took_s:>8.0f} {2 * turns / took_s:>9.0f} {median(waits) * 1000:>11.1f}"
        f" {recorder_ms:>21.1f} {server_ms:>19.1f} {size / turns / 1000:>8.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--store", choices=["postgresql", "sqlite"], default="postgresql")
    parser.add_argument("--unnamed", action="store_true", help="send no session names")
    parser.add_argument("--seconds", type=float, default=10, help="for each number of recorders")
    options = parser.parse_args()
    pattern = session_of_an_agent()
    sizes = [len(exchange.request_body) // 1000 for exchange in pattern]
    print(
        f"{options.store}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; sessions of {TURNS} turns,", end=" "
    )
    print(f"requests of {sizes[0]} to {sizes[-1]} kB, replies of {CHUNKS} chunks")
    print("recorders  turns/s  writes/s  verdict ms  recorder CPU ms/turn  server CPU ms/turn  kB/turn")
    with ExitStack() as stack:
        server = stack.enter_context(running_server(is_durable=True)) if options.store == "postgresql" else None
        for count in (1, 2, 4):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            url = server and server.url(stack.enter_context(server.database()))
            location = captures_location(url, folder) if url else Location(Path(folder))
            print(asyncio.run(measure(location, count, pattern, options)), flush=True)


if __name__ == "__main__":
    main()
