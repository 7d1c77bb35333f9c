"""The journal's files, and what a command makes of those that a proxy left."""

import json
import os
import shutil
import time
from dataclasses import replace
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures.errors import StoreFull, StoreUnavailable
from captures.exchange import Ending, Stop
from captures.journal.catch_up import catch_up
from captures.journal.files import JournalFile, files_in, left_behind, next_birth_ns, session_key
from captures.journal.frames import Unreadable, head_frame, reply_frame, request_frames
from captures.recording import POISON, record
from captures.store.writers import WriterLock
from tachograph.views.session import stored_turns
from tests.support.bench import exchange_of
from tests.support.cases import DATA
from tests.support.command import cli, patched
from tests.support.processes import stored
from tests.support.wire import request, said, text_reply, user

ANY_TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=20).map(lambda text: text + "\0\udc80")
NUMBERS = count()


def frames_of(exchange):
    pieces = [reply_frame(data, [read]) for (data, _), read in zip(exchange.chunks(), exchange.reads, strict=True)]
    return [*request_frames(exchange), head_frame(replace(exchange, ending=None)), *pieces, head_frame(exchange)]


def written(home, exchange, writer="dead", born_ns=1):
    file = JournalFile.named(home, writer, born_ns, next(NUMBERS), session_key(exchange.named_session))
    size = 0
    for frame in frames_of(exchange):
        size = file.append(size, [frame])
    return file


@given(body=st.binary(), sent=st.none() | st.binary(), chunks=st.lists(st.binary(min_size=1)), text=ANY_TEXT)
def test_an_exchange_reads_back_exactly_however_much_of_it_the_disk_took(tmp_path, body, sent, chunks, text):
    fields = {"request_headers": [("a", text)], "overrides": {text: [text]}, "stop": Stop("loop", text)}
    exchange = exchange_of(body, chunks, named_session=text, sent_body=sent, ending=Ending.STOPPED, **fields)
    frames, file = frames_of(exchange), written(tmp_path, exchange)
    assert file.load() == (exchange, False, False)
    for taken in range(0, len(frames), 2):
        size = file.append(0, frames[:taken]) if taken else 0
        assert file.load(size, frames[taken:]).exchange == exchange


def test_a_file_cut_short_or_damaged_gives_a_true_start_and_never_a_false_whole(tmp_path):
    file = written(tmp_path, exchange := exchange_of())
    whole, lengths = file.path.read_bytes(), set()
    for place in range(len(whole)):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for data in (whole[:place], flipped)[: 1 + (place > 21)]:
            file.path.write_bytes(data)
            part, is_damaged, _ = file.load()
            assert is_damaged == (data is flipped)
            if part:
                assert (part.ending, part.request_body) == (None, exchange.request_body)
                assert exchange.response_body.startswith(part.response_body)
                lengths.add(len(part.response_body))
    assert lengths == {0, *(end for end, _ in exchange.reads)}
    file.path.write_bytes(whole.replace(b"journal 2", b"journal 3"))
    with pytest.raises(Unreadable, match="newer"):
        file.load()


def test_files_are_private_and_only_those_of_ended_proxies_are_left_behind(tmp_path):
    home = tmp_path / "store"
    (live := WriterLock(home)).hold()
    later, first, second = (written(home, exchange_of(), *writer) for writer in (("a", 17), ("z", 2), ("z", 2)))
    running = written(home, exchange_of(), live.id, 99)
    assert (left_behind(home), files_in(home)) == ([first, second, later], [first, second, later, running])
    assert [path.stat().st_mode & 0o777 for path in (home, first.path.parent, first.path)] == [0o700, 0o700, 0o600]


def test_a_spool_file_of_format_1_is_taken_in(bench, captures):
    (spool := bench.store.folder / "spool").mkdir(parents=True)
    shutil.copy(DATA / "format-1" / "spooled.exchange", spool / f"dead-{1:018d}-{session_key('kept')}-1.exchange")
    (spool / "dead-2-key-2.exchange").write_bytes((DATA / "format-1" / "spooled.exchange").read_bytes()[:-1])
    catch_up(bench.store.location)
    (exchange,) = stored(captures, "kept")
    assert (exchange.outcome, len(exchange.reads)) == ("ok", 3)
    assert [path.name for path in spool.iterdir()] == ["dead-2-key-2.bad"]


def test_a_journal_file_of_format_2_is_taken_in_by_the_library(bench, captures):
    file = JournalFile.named(bench.store.folder, "dead", 1, 1, session_key("kept"))
    file.path.parent.mkdir(parents=True)
    shutil.copy(DATA / "format-2" / "waiting.journal", file.path)
    (exchange,) = stored(captures, "kept")
    assert (exchange.outcome, len(exchange.reads), file.path.exists()) == ("ok", 3, False)


def on_a_full_disk(*_):
    raise StoreFull("the disk is full")


def with_no_room(bench, *arguments, status=0):
    no_room = patched({"captures.journal.take_in.take_in": on_a_full_disk})
    store = ("--captures", bench.store.location, "--spool", bench.store.folder)
    return cli(*arguments, "--json", *store, status=status, under=no_room)


def three_turns(opening, session, started_at):
    history = [user(opening), said("Fine."), user("Two"), said("Fine."), user("Three")]
    bodies = [request(*history[:size]) for size in (1, 3, 5)]
    return [exchange_of(body, text_reply("Fine."), named_session=session, started_at=started_at) for body in bodies]


@pytest.mark.parametrize("command", [("rm", "gone"), ("prune", "--older-than", "1d")], ids=["rm", "prune"])
@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("in_store", [0, 1])
def test_a_removal_takes_what_cannot_be_stored_first(bench, captures, command, is_named, in_store):
    gone = three_turns("Gone", "gone" if is_named else None, 1000)
    kept = three_turns("Kept", "kept" if is_named else None, time.time())
    # Its only recent use is in the journal.
    kept[0].started_at = 1000
    for exchange in (*gone[:in_store], kept[0]):
        record(bench.store, exchange)
    for exchange in (*gone[in_store:], *kept[1:]):
        written(bench.store.folder, exchange)
    if command[0] == "prune":
        assert json.loads(with_no_room(bench, *command, "--dry-run").stdout)["exchanges"] == 3
        assert len(files_in(bench.store.folder)) == 5 - in_store
    removal = json.loads(with_no_room(bench, *command).stdout)
    assert (len(removal["sessions"]), removal["exchanges"]) == (1, 3)
    assert [exchange.id for exchange in stored(captures)] == [exchange.id for exchange in kept]


def test_rm_takes_what_a_running_proxy_has_yet_to_store(bench, captures):
    bench.put(session="kept")
    (live := WriterLock(bench.store.folder)).hold()
    file = written(bench.store.folder, exchange_of(request(user("Gone"))), live.id)
    written(bench.store.folder, exchange_of(named_session="open", ending=None), live.id)
    removal = json.loads(with_no_room(bench, "rm", "gone", "open", status=1).stdout)
    assert (removal["exchanges"], removal["in_use"], file.load()) == (1, ["open"], (None, False, False))


def test_reset_names_the_full_disk_that_keeps_its_session_out(bench):
    written(bench.store.folder, exchange_of(named_session="s"))
    assert "the disk is full" in with_no_room(bench, "reset", "s", status=1).stderr.splitlines()[-1]


def test_a_turn_that_damage_took_from_the_journal_fails_check_and_goes_with_rm(bench, captures):
    bench.put(session="s")
    file = written(bench.store.folder, exchange_of(named_session="s"))
    file.path.write_bytes(file.path.read_bytes().replace(b"messages", b"massages"))
    store = ("--captures", captures, "--spool", bench.store.folder)
    assert cli("check", "s", "--max-turns", 9, *store).returncode == 3
    assert (cli("rm", "s", *store).returncode, list(file.path.parent.glob("*-*"))) == (0, [])


def behind_a_lock(*_):
    raise StoreUnavailable("the store is locked")


@pytest.mark.sqlite_only
def test_a_reset_fails_if_the_journal_cannot_be_taken_in(bench, captures):
    bench.put(session="s")
    written(bench.store.folder, exchange_of(named_session="s"))
    done = cli("reset", "s", "--captures", captures, under=patched({"captures.journal.take_in.take_in": behind_a_lock}))
    assert (done.returncode, "locked" in done.stderr, bench.session("s").reset_at) == (1, True, None)


def test_a_new_proxys_files_come_last_whatever_the_clock_says(tmp_path):
    earlier = written(tmp_path, exchange_of(), "z", born_ns=2**63)
    later = written(tmp_path, exchange_of(), "a", next_birth_ns(tmp_path))
    assert files_in(tmp_path) == [earlier, later]


def test_what_two_proxies_left_is_stored_once_and_in_order(bench, captures):
    history = [user("One"), said("Fine."), user("Two"), said("Fine."), user("Three")]
    turns = [exchange_of(request(*history[:size]), named_session="s", started_at=size) for size in (1, 3, 5)]
    for _ in range(2):
        for exchange, writer in zip(turns, ("a", "b", "a"), strict=True):
            written(bench.store.folder, exchange, writer, ord(writer))
        catch_up(bench.store.location)
    rows = stored_turns(bench.store, "s")
    assert [row.entry.id for row in rows] == [exchange.id for exchange in turns]
    assert [row.turn.parent for row in rows] == [None, rows[0].turn.seq, rows[1].turn.seq]
    assert files_in(bench.store.folder) == []


@pytest.mark.parametrize(("deaths", "reasons"), [(1, [None]), (2, [POISON]), (5, [])])
def test_an_exchange_that_commands_died_of_is_stored_raw_and_at_last_set_aside(bench, captures, deaths, reasons):
    file = written(bench.store.folder, exchange_of())
    (strikes := file.path.with_name("strikes")).mkdir()
    # No process has such an id.
    for process in (os.getppid(), *range(2**30, 2**30 + deaths)):
        (strikes / f"{file.path.stem}.{process}").touch()
    catch_up(bench.store.location)
    assert [exchange.not_analysed for exchange in stored(captures)] == reasons
    assert file.path.with_suffix(".bad").exists() == (not reasons)
