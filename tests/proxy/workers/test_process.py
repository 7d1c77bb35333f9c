import asyncio
import signal

import psutil
import pytest

from proxy.workers.process import Child

ECHO = """
import signal
from proxy.workers.process import Parent
parent = Parent()
print("a library's own output")
for message in parent.messages():
    parent.send((*parent.arguments, signal.pthread_sigmask(signal.SIG_BLOCK, []) if message == "mask" else message))
"""


@pytest.fixture(autouse=True)
def echo(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_a_child_gets_its_arguments_unseen_and_ends_only_with_its_socket():
    async def converse():
        child = await Child.start("echo", "s3cret")
        for number in (signal.SIGINT, signal.SIGTERM):
            child.process.send_signal(number)
        child.send([b"x" * (3 << 20), "second"])
        assert [await child.receive(), await child.receive()] == [
            [("s3cret", b"x" * (3 << 20))],
            [("s3cret", "second")],
        ]
        seen = psutil.Process(child.process.pid)
        assert "s3cret" not in str((seen.cmdline(), seen.environ()))
        return await child.end(grace_s=60)

    assert asyncio.run(converse()) == 0


def test_ctrl_z_does_not_stop_a_child_which_may_have_the_store_locked():
    async def converse():
        child = await Child.start("echo")
        child.send(["mask"])
        (answer,) = await child.receive()
        await child.end()
        return answer[0]

    assert signal.SIGTSTP in asyncio.run(converse())


def test_a_child_that_has_died_gives_no_messages():
    async def converse():
        child = await Child.start("echo")
        child.process.kill()
        child.send(["unheard"])
        return await child.receive(), await child.end()

    assert asyncio.run(converse()) == ([], -signal.SIGKILL)
