import subprocess

from captures.output.curl import curl_command
from captures.recording import record
from tests.support.bench import exchange_of
from tests.support.command import cli


def test_the_shell_hands_curl_every_byte():
    body = b"it's $HOME \\c\\0101 " * 10_000 + bytes(range(256))
    command = curl_command("http://127.0.0.1:9/", [], body, None)
    assert subprocess.run(["sh"], input=f"curl() {{ cat; }}\n{command}".encode(), capture_output=True).stdout == body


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
