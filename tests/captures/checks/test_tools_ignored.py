import json

import pytest

from tests.support.bench import kinds
from tests.support.command import cli_json
from tests.support.model_servers import PROPS
from tests.support.wire import call, call_reply, called, request, result, text_reply, tool, usage, user

LONG_TOOL = tool("find_book")
LONG_TOOL["function"]["description"] = "word " * 600
PROMPT = user("word " * 500)


def ask_props(bench, props=PROPS, **fields):
    bench.put(b"", [json.dumps(props).encode()], "s", method="GET", path="/props", **fields)


@pytest.mark.parametrize(
    ("messages", "tokens", "found"),
    [
        ([PROMPT], 540, ["tools_ignored"]),
        ([user("Hello")], 31, ["tools_ignored"]),
        ([PROMPT], 1200, []),
        ([PROMPT], 200, ["context_truncated"]),
        # A context size, and a count that dropping old messages explains as well.
        ([PROMPT], 512, ["context_truncated"]),
        ([PROMPT, PROMPT, called(call()), result("4")], 1100, ["context_truncated"]),
    ],
)
def test_usage_that_fits_the_messages_alone(bench, messages, tokens, found):
    assert kinds(bench.put(request(*messages, tools=[LONG_TOOL]), text_reply(usage=usage(tokens, 2)))) == found


@pytest.mark.parametrize(
    ("fields", "reply", "found"),
    [
        ({}, text_reply(), ["tools_ignored"]),
        ({"tools": [LONG_TOOL]}, text_reply(usage=usage(100, 2)), ["tools_ignored"]),
        ({"tools": []}, text_reply(), []),
        ({"tool_choice": "none"}, text_reply(), []),
        ({}, call_reply(), []),
    ],
)
def test_the_servers_own_word(bench, fields, reply, found):
    ask_props(bench)
    assert kinds(bench.put(request(PROMPT, **fields), reply, "s")) == found


def test_the_latest_props_hold(bench):
    ask_props(bench)
    ask_props(bench, PROPS | {"chat_template_caps": {"supports_tools": True}})
    assert kinds(bench.put(session="s")) == []


@pytest.mark.parametrize("is_old", [False, True])
def test_explain_gives_the_servers_remedy_and_not_a_larger_context(bench, is_old):
    ask_props(bench)
    bench.put(request(PROMPT, tools=[LONG_TOOL]), text_reply(usage=usage(540, 2)), "s")
    if is_old:
        with bench.store.db.writing():
            bench.store.db.run("UPDATE turns SET analyser = 1")
            bench.store.db.run("UPDATE findings SET kind = 'context_truncated', details = '{}'")
    (cause,) = cli_json("explain", "s", "--captures", bench.folder)["causes"]
    assert (cause["kind"], cause["turns"], "--jinja" in cause["fix"]) == ("tools_ignored", [1], True)
    assert bench.overview("s").session.findings == {"tools_ignored": 1}
