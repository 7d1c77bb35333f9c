import gzip
import json

import pytest

from captures.output.curl import curl_command
from tests.support.command import cli
from tests.support.programs import run_in_shell
from tests.support.wire import request, user

pytestmark = pytest.mark.real

KEY = "sk-" + "madeup4Tq9" * 4
BODIES = {
    "quotes": b"""{"a": "it's $HOME `id` $(id) !! \\n \\\\ \\" %s %b \\c \\0101 ''"}""",
    "newlines": b'{\n"a": 1\n}\n\n',
    "every byte": bytes(range(256)) + b"\x001\\0101\\c\r\n\xe2\x80\xae" + "é😀".encode(),
    "dash": b"--help",
    "empty": b"",
    "500 KB": json.dumps(request(user("it's long " * 50_000))).encode(),
}


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh"])
def test_any_bytes_arrive_as_they_were(backend, shell):
    for body in BODIES.values():
        command = curl_command(f"{backend.url}/v1/x?a=[1]&b='", [("Accept", "a'b"), ("X", "a\nb")], body, "X-Key:")
        assert command.replace("\n", "").isprintable()
        run_in_shell(shell, command)
    run_in_shell(shell, command, BACKEND_KEY="a key")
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
        run_in_shell("sh", done.stdout)
    first, second, third = backend.received
    assert (third.body, third.path, third.headers["Authorization"]) == (first.body, first.path, None)
    assert second.json == json.loads(first.body.replace(KEY.encode(), b"[masked]"))
    assert "--no-mask keeps it" in masked.stderr and "header-secret" not in exact.stdout
