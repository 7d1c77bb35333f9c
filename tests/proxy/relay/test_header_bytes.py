"""Headers cross the proxy byte for byte."""

import pytest

from proxy.http.messages import NotHttp, ReplyParser, head_bytes
from tests.support.backend import Head
from tests.support.wire import text_reply

# As the standard library's client and server show them: each character is one byte.
ODD = "caf\xe9 \xff\x80\t\xc3\xa9 \xed\xa0\x80"


def test_names_and_values_pass_unchanged_both_ways_and_the_exchange_is_stored(serve, backend):
    headers = [("user-AGENT", ODD), ("x-Odd", ODD), ("X-Empty", "")]
    backend.reply = [Head(headers=[("vary", ODD), *headers]), *text_reply()]
    proxy = serve()
    answer = proxy.send(headers=dict(headers))
    assert [pair for pair in backend.received[0].headers.items() if pair in headers] == headers
    assert answer.headers.items()[3:] == [("vary", ODD), *headers, ("Transfer-Encoding", "chunked")]
    (exchange,) = proxy.exchanges()
    assert (exchange.outcome, dict(exchange.request_headers)["user-AGENT"][:3]) == ("ok", "caf")


@pytest.mark.parametrize("value", ["a\r\nX-Added: 1", "a\nb", "a\rb"])
def test_a_stored_header_cannot_add_a_line(value):
    with pytest.raises(ValueError, match="line break"):
        head_bytes("HTTP/1.1 200 OK", [("X-Own", value)])


def test_a_head_without_end_is_not_held():
    parser = ReplyParser()
    parser.feed(b"HTTP/1.1 200 OK\r\nX-Long: ")
    with pytest.raises(NotHttp):
        for _ in range(20):
            parser.feed(b"x" * (1 << 16))
