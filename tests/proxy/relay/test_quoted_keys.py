"""A key that a backend quotes in an error that is compressed, or that comes with status 200."""

import gzip
import zlib

import brotli
import pytest

from captures.exchange import header
from captures.journal.files import files_in
from captures.zstd import zstd
from tests.support.agent import locked
from tests.support.backend import DIE, Head, document
from tests.support.processes import eventually, local_folder
from tests.support.wire import content, request, text_reply

KEY = b"made-up-and-refused"
SENT = {"Authorization": f"Bearer {KEY.decode()}"}
SAID = b'{"error": {"message": "Bad key: %b. %b"}}' % (KEY, b"Ask for another. " * 9)
MASKED = SAID.replace(KEY, b"*" * len(KEY))


def test_the_client_gets_the_bytes_and_neither_journal_nor_store_the_key(serve, backend, captures):
    encoded = [
        ("gzip", gzip.compress(SAID)),
        ("gzip", gzip.compress(SAID, 0)),
        ("deflate", zlib.compress(SAID)),
        ("br", brotli.compress(SAID)),
        ("zstd", zstd.compress(SAID)),
        ("gzip, br", brotli.compress(gzip.compress(SAID))),
    ]
    proxy = serve()

    def journalled():
        loaded = [file.load().exchange for file in files_in(local_folder(captures))]
        return [each.response_body for each in loaded if each and each.ending]

    with locked(captures):
        for coding, body in encoded:
            backend.reply = document(body, 401, [("Content-Encoding", coding)])
            answer = proxy.send(headers=SENT)
            assert (answer.body, answer.headers["Content-Encoding"]) == (body, coding)
        eventually(lambda: len(journalled()) == len(encoded))
        assert journalled() == [MASKED] * len(encoded)
    for exchange in proxy.exchanges(len(encoded)):
        assert (exchange.response_body, exchange.outcome) == (MASKED, "backend_error")
        assert exchange.error.startswith("HTTP 401: Bad key: ***")
        assert not header(exchange.response_headers, "content-encoding")


def test_one_without_a_key_is_stored_as_it_came(serve, backend):
    backend.reply = document(body := gzip.compress(MASKED), 401, [("Content-Encoding", "gzip")])
    proxy = serve()
    proxy.send(headers=SENT)
    assert proxy.exchanges()[0].response_body == body


@pytest.mark.parametrize(
    ("coding", "steps", "start"),
    [
        ("gzip", [gzip.compress(SAID)[:-8], DIE], MASKED),
        ("zstd", [zstd.compress(SAID)[:-1], DIE], b""),
        ("gzip", [gzip.compress(SAID)[:-8] + bytes(8)], MASKED[:60]),
        ("gzip", [gzip.compress(SAID + bytes(20 << 20))], MASKED),
        ("unknown", [zlib.compress(SAID)], b""),
        ("gzip", [SAID], MASKED),
    ],
    ids=["broken off", "broken off in a block", "a wrong checksum", "huge", "unknown", "not compressed at all"],
)
def test_only_what_can_be_checked_is_stored(serve, backend, coding, steps, start):
    backend.reply = [Head(401, "application/json", [("Content-Encoding", coding)]), *steps]
    proxy = serve()
    assert proxy.send(headers=SENT).body == steps[0]
    kept = proxy.exchanges()[0].response_body
    assert kept.startswith(start) and MASKED.startswith(kept.rstrip(b"\0")) and len(kept) <= 4 << 20


def test_a_refusal_of_max_tokens_is_still_understood(serve, backend):
    said = gzip.compress(b'{"error": "max_tokens is not supported for %b"}' % KEY)
    refusal = document(said, 400, [("Content-Encoding", "gzip")])
    backend.reply = lambda got: refusal if "max_tokens" in got.json else text_reply()
    assert serve("--max-tokens", 9).send(request(), headers=SENT).status == 200


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_key_is_masked_in_an_error_with_status_200_and_not_in_the_models_words(serve, backend, is_streamed):
    words = content(KEY.decode()) if is_streamed else b""
    body, kept = (words + b"data: %b\n\n" % error if is_streamed else error for error in (SAID, MASKED))
    backend.reply = [body] if is_streamed else document(body)
    proxy = serve()
    assert proxy.send(headers=SENT).body == body
    assert [(each.response_body, each.outcome) for each in proxy.exchanges()] == [(kept, "backend_error")]
