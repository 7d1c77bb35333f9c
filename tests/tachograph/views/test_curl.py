import gzip
import json
import os
import shutil
import subprocess

import pytest

from captures.output.curl import curl_command
from captures.recording import record
from tests.support.bench import exchange_of
from tests.support.command import cli
from tests.support.wire import request, user

SHELLS = [shell for shell in ("sh", "bash", "zsh") if shutil.which(shell)]
KEY = "sk-" + "madeup4Tq9" * 4
BODIES = {
    "quotes": b"""{"a": "it's $HOME `id` $(id) !! \\n \\\\ \\" %s %b \\c \\0101 ''"}""",
    "newlines": b'{\n"a": 1\n}\n\n',
    "every byte": bytes(range(256)) + b"\x001\\0101\\c\r\n\xe2\x80\xae" + "é😀".encode(),
    "dash": b"--help",
    "empty": b"",
    "500 KB": json.dumps(request(user("it's long " * 50_000))).encode(),
}


def run_in(shell, command, **env):
    """On stdin, as if pasted."""
    subprocess.run(
        [shell], input=command.encode(), env={"PATH": os.environ["PATH"], **env}, check=True, capture_output=True
    )


@pytest.mark.parametrize("shell", SHELLS)
def test_any_bytes_arrive_as_they_were(backend, shell):
    for body in BODIES.values():
        command = curl_command(f"{backend.url}/v1/x?a=[1]&b='", [("Accept", "a'b"), ("X", "a\nb")], body, "X-Key:")
        assert command.replace("\n", "").isprintable()
        run_in(shell, command)
    run_in(shell, command, BACKEND_KEY="a key")
    assert [received.body for received in backend.received[:-1]] == list(BODIES.values())
    assert {(r.path, r.headers["Accept"], r.headers["X"]) for r in backend.received} == {
        ("/v1/x?a=[1]&b='", "a'b", None)
    }
    assert [received.headers["X-Key"] for received in backend.received[-2:]] == [None, "a key"]


def test_a_recorded_turn_is_reproduced_without_its_keys(serve, backend, captures):
    proxy = serve("--temperature", "0")
    packed = gzip.compress(json.dumps(request(user(f"my key is {KEY}"))).encode())
    proxy.send(packed, headers={"Content-Encoding": "gzip", "Authorization": "Bearer header-secret"})
    proxy.exchanges()
    show = ("show", "last", "--turn", 1, "--curl", "--captures", captures)
    masked, exact = cli(*show, status=0), cli(*show, "--no-mask", status=0)
    for done in (masked, exact):
        run_in("sh", done.stdout)
    first, second, third = backend.received
    assert (third.body, third.path, third.headers["Authorization"]) == (first.body, first.path, None)
    assert second.json == json.loads(first.body.replace(KEY.encode(), b"[masked]"))
    assert "--no-mask keeps it" in masked.stderr and "header-secret" not in exact.stdout


def test_an_imported_address_gets_no_key_and_no_other_protocol(bench, captures):
    exchange = exchange_of(imported_from="har")
    exchange.backend = "file:///nowhere"
    record(bench.store, exchange)
    done = cli("show", "last", "--turn", 1, "--curl", "--captures", captures, status=0)
    assert ("file:" in done.stdout, "BACKEND_KEY" in done.stdout, "did not record" in done.stderr) == (
        False,
        False,
        True,
    )
