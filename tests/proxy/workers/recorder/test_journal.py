"""A guarded request's wait for the journal, with its real thread and files."""

import asyncio
import threading

import pytest

from captures.exchange import Exchange
from proxy.workers.recorder.capture import Capture
from proxy.workers.recorder.journal import Journal
from tests.support.wire import CHAT


@pytest.fixture
def with_journal(tmp_path):
    """`main` gets a journal, and one request of it that is on disk already, as after a slow connect."""

    def run(main):
        async def with_it():
            journal = Journal(tmp_path, "writer", 1 << 20, lambda _: None)
            try:
                await asyncio.wait_for(main(journal, await written(journal)), 20)
            finally:
                journal.close()

        asyncio.run(with_it())

    return run


async def written(journal):
    journal.write_now(pending := journal.add(Capture(Exchange("POST", CHAT, "", request_body=b"{}"), 1 << 20)))
    await journal.wait_for(pending.id)
    return pending


def test_a_request_that_is_on_disk_already_is_not_waited_for(with_journal):
    async def main(journal, pending):
        journal.write_now(pending)
        await journal.wait_for(pending.id)

    with_journal(main)


def test_a_disk_that_hangs_in_a_deletion_is_noticed_and_holds_no_request(with_journal):
    class Stuck:
        discard = (may_go_on := threading.Event()).wait

    async def main(journal, pending):
        journal._scribe.discard([Stuck])
        try:
            # There is nothing to write.
            journal.write(pending, at_once=True)
            await asyncio.sleep(0)
            waiting = asyncio.create_task(written(journal))
            for _ in range(20):
                await asyncio.sleep(0)
                journal.tick()
            assert (waiting.done(), journal.trouble) == (True, "its disk does not answer")
        finally:
            Stuck.may_go_on.set()

    with_journal(main)
