"""A request that is read with the help of an earlier one is the same as one that is read afresh."""

import json
import random

import pytest

from captures import jsonio
from captures.apis import api_of, request_cache
from captures.apis.request_cache import RequestCache, read_object
from captures.checks.context import check_context
from captures.jsonio import TooComplex
from captures.sessions.conversation import Conversation
from captures.wire.reply import Reply, Usage
from tests.support.apis import MESSAGES, OLLAMA_CHAT, RESPONSES
from tests.support.wire import CHAT, call, called, request, result, said, system, user

WRITERS = {CHAT: request} | {speaker.path: speaker.request for speaker in (MESSAGES, RESPONSES, OLLAMA_CHAT)}
AWKWARD = ['"messages":[', '"}],"input":[{', "\\", "é 漢 😀", "\ud800", "]", "a few plain words " * 40]
ODD_ITEMS = [
    *(7, None, "text", [], {}, {"id": "item_1"}, {"type": "reasoning"}, {"tools": [{"name": "found"}]}),
    {"role": "user", "content": [{"number": 2**70}], "images": [2**70]},
]
every_api = pytest.mark.parametrize("path", WRITERS)


def api_at(path):
    return api_of("POST", path)


def step(number, output="fine"):
    return [called(call(arguments={"title": number}, id=f"c{number}")), result(output, f"c{number}")]


def all_that_is_read(read, *arguments):
    try:
        got = read(*arguments)
    except ValueError as error:
        return type(error), str(error)
    return got, Conversation.of(got), list(check_context(got, Reply(usage=Usage(prompt_tokens=1))))


def afresh(api, body):
    return api.read_request(read_object(body))


def change(chooser, path, document):
    """As an agent might, or worse."""
    items, text = document[api_at(path).prompt_field], "".join(chooser.choices(AWKWARD, k=3))
    place, kind = chooser.randrange(len(items) + 1), chooser.random()
    new = chooser.choice([step(chooser.randrange(99), text), [said(text)], [user(text)]])
    new = WRITERS[path](*new)[api_at(path).prompt_field]
    if kind < 0.6:
        items += new
    elif kind < 0.7:
        items.insert(chooser.choice([place, len(items)]), chooser.choice(ODD_ITEMS))
    elif kind < 0.8:
        items[place : place + 1] = new[:1]
    elif kind < 0.85:
        del items[place : place + 2]
    elif kind < 0.88:
        chooser.shuffle(items)
    elif kind < 0.91:
        document["tools"] = chooser.sample(tools := WRITERS[path]()["tools"], chooser.randint(0, len(tools)))
    elif kind < 0.94:
        name = chooser.choice(list(document))
        document[name] = document.pop(name)
    else:
        name = chooser.choice(["model", "system", "instructions", "tools", "previous_response_id"])
        document.pop(name, None)
        document[name] = text


def spoil(chooser, api, body):
    field, place = api.prompt_field.encode(), chooser.randrange(len(body))
    return chooser.choice(
        [
            body[:place],
            body.replace(b"[", b"[ ", chooser.randint(1, 3)),
            body[:place] + body[place:].replace(b",", b" ,\n", 1),
            body[:place] + body[place:].replace(b"e", b"a", 1),
            body[:place] + body[place + 1 :],
            body[:place] + chooser.choice([b"\xff", b",", b"]", b'"', b"\x0c"]) + body[place:],
            b"\xef\xbb\xbf" + body,
            b"[%s]" % body,
            b'{"inner":%s}' % body,
            b'%s,"%s":[{"role":"user","content":"the later one counts"}]}' % (body[:-1], field),
            b'{"%s":[{"role":"user"}],%s' % (field, body[1:]),
        ]
    )


@every_api
@pytest.mark.parametrize("seed", range(4))
def test_the_result_is_that_of_a_fresh_parse(monkeypatch, path, seed):
    for name, value in {"_LONG_BYTES": 0, "_LOOSE_BLOCKS": 2, "_BLOCK_ITEMS": 5, "_WINDOW_BYTES": 64}.items():
        monkeypatch.setattr(request_cache, name, value)
    if seed % 2:
        # So that a conversation passes the limit on structure on its way.
        monkeypatch.setattr(jsonio, "SAFE_LENGTH", 300)
        monkeypatch.setattr(jsonio, "MAX_CONTAINERS", 150)
    chooser, cache, api = random.Random(seed), RequestCache(), api_at(path)
    documents = [WRITERS[path](system("Be exact."), user(task)) for task in "ab"]
    for _ in range(120):
        change(chooser, path, document := chooser.choice(documents))
        text = json.dumps(document, ensure_ascii=seed < 2, indent=1 if seed == 3 else None)
        body = text.encode(errors="surrogatepass")
        for sent in [body, spoil(chooser, api, body)] if chooser.random() < 0.3 else [body]:
            assert all_that_is_read(cache.read, api, sent) == all_that_is_read(afresh, api, sent)


@pytest.fixture
def parsed(monkeypatch):
    """The length of each text that is parsed."""
    lengths, loads = [], jsonio.loads
    monkeypatch.setattr(jsonio, "loads", lambda data: lengths.append(len(data)) or loads(data))
    return lengths


def as_it_was(history, turn):
    return history


def with_a_clock(history, turn):
    return [system(f"It is {turn**3} o'clock."), *history[1:]]


def with_the_last_result_marked(history, turn):
    return [*history[:-1], history[-1] | {"content": "marked"}]


def with_old_results_cleared(history, turn):
    return [m | {"content": ""} if m["role"] == "tool" and n < 2 * turn else m for n, m in enumerate(history)]


@every_api
@pytest.mark.parametrize("rewrite", [as_it_was, with_a_clock, with_the_last_result_marked, with_old_results_cleared])
def test_sessions_side_by_side_each_parse_only_what_changed(monkeypatch, parsed, path, rewrite):
    monkeypatch.setattr(request_cache, "_CACHE_BYTES", 50_000)
    monkeypatch.setattr(request_cache, "_BLOCK_BYTES", 2_000)
    chooser, cache, api = random.Random(0), RequestCache(), api_at(path)
    histories = [[system("Be exact."), user(task)] for task in "abc"]
    for history in histories:
        history += [message for number in range(200) for message in step(number, chooser.randbytes(100).hex())]
    for turn in range(6):
        for history in histories:
            history += step(200 + turn)
            body = json.dumps(WRITERS[path](*rewrite(history, turn))).encode()
            parsed.clear()
            Conversation.of(cache.read(api, body))
            assert turn < 2 or sum(parsed) < len(body) / 15
            parsed.clear()
            Conversation.of(cache.read(api, bytes(bytearray(body))))
            assert parsed == []


@every_api
@pytest.mark.parametrize("messages_come_last", [False, True])
def test_tools_that_stay_the_same_are_read_once(parsed, path, messages_come_last):
    cache, api, history, read = RequestCache(), api_at(path), [system("Be exact. " * 4000), user("a")], []
    for turn in range(4):
        history += step(turn)
        document = WRITERS[path](*history)
        listed = {api.prompt_field: document.pop(api.prompt_field)}
        parsed.clear()
        read.append(
            cache.read(api, json.dumps(document | listed if messages_come_last else listed | document).encode())
        )
    assert read[-1].tools and read[-1].tools is read[1].tools
    assert sum(parsed) < 500


def test_a_short_request_that_is_read_twice_is_parsed_once(parsed):
    cache = RequestCache()
    first, second = (cache.read(api_at(CHAT), json.dumps(request()).encode()) for _ in range(2))
    assert (first, len(parsed)) == (second, 1)


def test_a_conversation_cannot_grow_past_the_limit_on_messages(monkeypatch):
    for module in ("base", "request_cache"):
        monkeypatch.setattr(f"captures.apis.{module}.MAX_ITEMS", 200)
    cache, bodies = RequestCache(), [json.dumps(request(*[user("a" * 99)] * n)).encode() for n in (199, 200, 201)]
    assert [len(cache.read(api_at(CHAT), body).messages) for body in bodies[:2]] == [199, 200]
    with pytest.raises(TooComplex, match="more than 200 messages"):
        cache.read(api_at(CHAT), bodies[2])
