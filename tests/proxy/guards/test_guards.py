import json
import shlex
import socket
import time
from contextlib import ExitStack

import openai
import pytest

from tests.support.agent import failing_history
from tests.support.backend import HANG, Head
from tests.support.bench import kinds
from tests.support.command import cli
from tests.support.processes import eventually
from tests.support.wire import (
    ROLE,
    call,
    call_reply,
    content,
    event,
    fragment,
    request,
    said,
    text_reply,
    user,
)

# Each lasts a minute, unless it is cut.
NOISE = [step for _ in range(1200) for step in (0.05, b": alive\n\n", ROLE)]
TRICKLE = [step for n in range(1200) for step in (content(f"{n} "), 0.05)]
JSON_HEAD = Head(content_type="application/json")

DEADLINES = {
    "no headers": ("--first-token-timeout", [HANG], True, 422),
    "only comments and roles": ("--first-token-timeout", [ROLE, *NOISE], True, 200),
    "not streamed": ("--first-token-timeout", [HANG], False, 422),
    "not streamed, with padding": ("--first-token-timeout", [JSON_HEAD, *[b" ", 0.05] * 1200], False, 422),
    "a stall among comments": ("--stall-timeout", [content("a"), *NOISE], True, 200),
    "a stall inside an event": ("--stall-timeout", [content("a"), content("b")[:30], HANG], True, 200),
    "a stall in a body": ("--stall-timeout", [JSON_HEAD, b'{"choices":', HANG], False, 422),
    "a reply with no end": ("--total-timeout", TRICKLE, True, 200),
    "no reply at all": ("--total-timeout", [HANG], False, 422),
}


@pytest.mark.parametrize("case", DEADLINES)
def test_a_deadline_never_fires_early_frees_the_backend_and_gives_its_reason(serve, backend, case):
    flag, backend.reply, stream, status = DEADLINES[case]
    code = flag[2:].replace("-", "_")
    proxy = serve(flag, "400ms")
    asked_at = time.monotonic()
    answer = proxy.send(request(stream=stream), "s")
    (sent,), (exchange,) = eventually(lambda: backend.received), proxy.exchanges()
    assert sent.freed.wait(60)
    assert sent.freed_at - (sent.sent_at[0] if code == "stall_timeout" else asked_at) >= 0.4
    assert (answer.status, answer.is_broken) == (status, False)
    assert answer.error == {"message": exchange.stop.message, "type": "tachograph_stop", "code": code}
    assert all(json.loads(line[6:]) for line in answer.body.splitlines() if line.startswith(b"data: "))
    assert (exchange.outcome, exchange.stop.code) == ("stopped", code)
    eventually(lambda: f"stopped ({code})" in proxy.log)
    assert proxy.metric("stops_total", code=code) == 1


def test_a_connection_that_never_opens(serve):
    with socket.socket() as full, ExitStack() as waiting:
        full.bind(("127.0.0.1", 0))
        full.listen(0)
        for _ in range(4):
            other = waiting.enter_context(socket.socket())
            other.setblocking(False)
            other.connect_ex(full.getsockname())
        answer = serve("--connect-timeout", "0.3", url=f"http://127.0.0.1:{full.getsockname()[1]}").send()
    assert (answer.status, answer.error["code"]) == (422, "connect_timeout")


def test_a_whole_reply_is_not_stopped_because_its_connection_lingers(serve, backend):
    backend.reply = [content("a") + event(finish="stop"), *NOISE]
    proxy = serve("--stall-timeout", "0.3")
    answer = proxy.send()
    assert (b"error" in answer.body, answer.is_broken, proxy.exchanges()[0].outcome) == (False, False, "ok")
    assert backend.received[0].freed.wait(60)


def test_every_choice_is_watched(serve, backend):
    second = content("b").replace(b'"index": 0', b'"index": 1')
    backend.reply = [b"".join([second, content("a"), event(finish="stop"), second]), HANG]
    answer = serve("--stall-timeout", "0.2").send()
    assert (answer.body.count(second), answer.error["code"]) == (2, "stall_timeout")


def test_the_official_client_raises_the_reason(serve, backend):
    backend.reply = [content("a"), content("b")[:30], HANG]
    with (
        openai.OpenAI(base_url=f"{serve('--stall-timeout', '0.2').url}/v1", api_key="k") as client,
        pytest.raises(openai.APIError, match="Stopped by tachograph: the output stalled"),
    ):
        list(client.chat.completions.create(**request()))


@pytest.mark.parametrize(
    "piece",
    [content("And again. "), event({"reasoning_content": "And again. "}), fragment("And again. ")],
    ids=range(3),
)
def test_a_loop_is_cut_wherever_it_is(serve, backend, piece):
    backend.reply = [*[piece, 0.001] * 300, HANG]
    proxy = serve("--cut-loops")
    assert proxy.send().error["code"] == "loop"
    assert backend.received[0].freed.wait(60)
    assert kinds(proxy.exchanges()[0]) == ["loop"]


@pytest.mark.parametrize("session", [None, "named"])
def test_after_a_cut_that_came_as_a_422_only_its_named_session_is_held(serve, backend, session):
    backend.reply = [HANG]
    proxy = serve("--first-token-timeout", "1")
    assert proxy.send(session=session).status == 422
    backend.reply = text_reply()
    assert proxy.send(session=session).status == (422 if session else 200)


@pytest.mark.parametrize("session", [None, "named"])
def test_after_a_cut_the_agent_is_refused_and_the_person_is_not(serve, backend, session):
    backend.reply = [content("Half"), HANG]
    proxy = serve("--stall-timeout", "0.3")
    opening, continuation = [user("Write")], [user("Write"), said("Half"), user("[System: go on]")]
    reason = proxy.send(request(*opening), session).error
    backend.reply = [b"".join(text_reply())]
    for automatic in (opening, opening, continuation) if session else (opening, continuation):
        answer = proxy.send(request(*automatic), session)
        assert (answer.status, answer.error) == (422, reason)
    assert proxy.send(request(user("Another agent"))).status == 200
    assert proxy.send(request(*opening, model="another")).status == 200
    assert proxy.send(request(*continuation[:2], user("[System: go on]\n\nShorter")), session).status == 200
    assert proxy.send(request(*continuation, user("Try a shorter one")), session).status == 200
    assert proxy.send(request(*opening, user("Never mind")), session).status == 200


def next_call(received):
    turn = received.body.count(b'"role"') // 2
    return call_reply(call(arguments={"title": f"{turn}"}, id=f"c{turn}"))


@pytest.mark.parametrize("session", [None, "named"])
def test_the_cap_survives_a_restart_until_it_is_reset(serve, backend, captures, session):
    backend.reply = next_call
    first = serve("--max-errors", "2")
    assert [first.send(failing_history(n), session).status for n in range(3)] == [200] * 3
    first.stop()
    second = serve("--max-errors", "2")
    refused = [second.send(failing_history(3), session) for _ in range(2)]
    assert [(answer.status, answer.error["code"]) for answer in refused] == [(422, "error_cap")] * 2
    assert len(backend.received) == 3
    assert second.get("/v1/models", session=session).status == 200

    assert cli("check", "last", "--max-errors", "3", "--captures", captures).returncode == 0
    assert cli("check", "last", "--max-errors", "2", "--captures", captures).returncode == 3
    assert cli("reset", "last", "--captures", captures).returncode == 0
    assert [second.send(failing_history(n), session).status for n in range(3, 7)] == [200, 200, 200, 422]


@pytest.mark.parametrize("stream", [True, False])
def test_a_stop_as_text_is_marked_as_the_proxys_own(serve, stream):
    proxy = serve("--max-errors", "0", "--stop-as-text")
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="k") as client:
        reply = client.chat.completions.create(**failing_history(1) | {"stream": stream})
        text = "".join(c.choices[0].delta.content or "" for c in reply) if stream else reply.choices[0].message.content
    (exchange,) = proxy.exchanges()
    command = shlex.join(["tachograph", "reset", exchange.session, "--captures", str(proxy.captures)])
    assert text == f"{exchange.stop.message}. To go on, run: {command}"
    assert (exchange.outcome, exchange.made_by_proxy, exchange.ttft_s, exchange.content) == ("stopped", True, None, "")
