import asyncio
import gzip
import json

import pytest

from captures.recording import record
from captures.servers import SERVERS, UNKNOWN, names_of, server_named
from captures.servers.evidence import Evidence
from captures.servers.observation import Observation
from captures.store.servers import SessionServers
from tests.support.bench import exchange_of
from tests.support.model_servers import LOADED, PROPS, ROUTES, SHOWN, UNLOADED, listing
from tests.support.wire import completion, request, said, usage, user


def lookup(path, reply, body=None, **fields):
    chunks = [json.dumps(reply).encode()]
    return exchange_of(body or b"", chunks, method="POST" if body else "GET", path=path, **fields)


def learn(routes, model="m"):
    """The facts, and the paths that were asked."""
    asked, evidence = [], Evidence()

    async def send(question):
        asked.append(question.path)
        status = 200 if question.path in routes else 404
        return lookup(question.path, routes.get(question.path), question.body, status=status)

    asyncio.run(evidence.learn(send, model))
    return evidence.about(model), asked


@pytest.mark.parametrize(
    ("kind", "name", "version", "slots", "supports_tools"),
    [
        ("llama.cpp", "llama.cpp", "b9222-abc", 2, False),
        ("router", "llama.cpp", "b9222-abc", 2, False),
        ("ollama", "ollama", "0.24.0", None, True),
        ("vllm", "vllm", "0.36.0", None, None),
        ("sglang", "sglang", None, None, None),
        ("lmstudio", "lmstudio", None, 4, None),
        ("llama-swap", "llama-swap", "257", 2, False),
    ],
)
def test_each_server_is_known_with_what_it_has_loaded(kind, name, version, slots, supports_tools):
    facts, _ = learn(ROUTES[kind])
    assert (facts.server.name, facts.version, facts.context_tokens) == (name, version, 4096)
    assert (facts.slots, facts.supports_tools) == (slots, supports_tools)


@pytest.mark.parametrize("owner", ["llamacpp", "llama-swap"])
def test_nothing_is_asked_that_would_load_a_model(owner):
    facts, asked = learn({"/v1/models": listing({"id": "m", "owned_by": owner, **UNLOADED}, {"id": "x", **LOADED})})
    assert (facts.is_loaded, facts.context_tokens) == (False, None)
    assert set(asked) <= {"/v1/models", "/props", "/api/version"}


@pytest.mark.parametrize(("setting", "most"), [("", 131072), ("num_ctx    8192\n", 8192), ("num_ctx 999999", 131072)])
def test_an_ollama_model_that_is_not_loaded_has_only_an_upper_bound(setting, most):
    facts, _ = learn(ROUTES["ollama"] | {"/api/ps": {"models": []}, "/api/show": SHOWN | {"parameters": setting}})
    assert (facts.is_loaded, facts.context_tokens, facts.most_context_tokens) == (False, None, most)


@pytest.mark.parametrize("server", [*SERVERS, UNKNOWN], ids=lambda server: server.name)
def test_answers_of_any_shape_give_no_size(server):
    names = "id name key aliases meta status args models data loaded_instances config model_info parameters".split()
    for odd in (None, 1, "x", [None, 1, {}], {name: [[], {}] for name in names}):
        entry = dict.fromkeys(names, odd)
        for path in {path for routes in ROUTES.values() for path in routes} | {"/api/v0/models", "/server_info"}:
            answer = Observation.of_lookup(lookup(path, entry | {"data": [entry], "models": [entry]}, {"model": "m"}))
            assert server.facts_in(answer, "m").context_tokens is None
            assert Evidence([answer]).about("m").context_tokens is None
        assert names_of(entry) <= {"x"}


def cut_prompt(bench, session="s", headers=(), pack=bytes, run=None, **fields):
    reply = json.dumps(json.loads(completion(said("Hi."))) | {"usage": usage(10, 2), **fields}).encode()
    body = request(user("tide " * 900), model="m", tools=[])
    (finding,) = bench.put(body, [pack(reply)], session, response_headers=list(headers), run=run).findings[-1:]
    return finding.message.partition(". ")[2]


@pytest.mark.parametrize(
    ("name", "signs"),
    [
        ("llama.cpp", {"headers": [("Server", "llama.cpp")]}),
        ("llama.cpp", {"system_fingerprint": "b9222-3c585b3"}),
        ("ollama", {"system_fingerprint": "fp_ollama"}),
        (
            "ollama",
            {"system_fingerprint": "fp_ollama", "headers": [("Content-Encoding", "gzip")], "pack": gzip.compress},
        ),
        ("vllm", {"system_fingerprint": "vllm-0.36.0-12ab34cd"}),
        ("sglang", {"matched_stop": 2}),
        ("mlx-lm", {"system_fingerprint": "0.31.1-0.31.2-macOS-15.5-arm64-arm-64bit-applegpu_g15s"}),
        ("unknown", {"note": '"system_fingerprint":"fp_ollama" "matched_stop":2'}),
    ],
)
def test_a_reply_alone_shows_whose_remedy_to_give(bench, name, signs):
    assert cut_prompt(bench, **signs) == server_named(name).remedies.context
    assert bench.overview().servers[0].server == (None if name == "unknown" else name)


@pytest.mark.parametrize("session", ["s", None])
@pytest.mark.parametrize("kind", ROUTES)
def test_a_stored_session_knows_its_server_by_its_lookups(bench, kind, session):
    for path, reply in ROUTES[kind].items():
        body = {"name": "m"} if path == "/api/show" else None
        record(bench.store, lookup(path, reply, body, named_session=session))
    server = server_named("llama.cpp" if kind == "router" else kind)
    assert cut_prompt(bench, session) == server.remedies.context
    (served,) = bench.overview().servers
    assert (served.server, served.context_tokens) == (server.name, 4096)


def test_a_turn_gets_the_facts_of_its_own_time_and_backend(bench):
    larger = PROPS | {"default_generation_settings": {"n_ctx": 65536}}
    elsewhere = lookup("/props", larger, named_session="s", started_at=1001)
    elsewhere.backend = "http://127.0.0.1:10"
    record(bench.store, lookup("/props", PROPS, named_session="s", started_at=1000))
    record(bench.store, elsewhere)
    bench.put(session="s", started_at=1002)
    record(bench.store, lookup("/props", larger, named_session="s", started_at=2000))
    bench.put(request(user("Again.")), session="s", started_at=2001)
    servers, turns = SessionServers(bench.store, "s"), bench.store.raw.turn_entries("s")
    assert [servers.of_turn(bench.store.derived.turn(one.seq)).context_tokens for one in turns] == [4096, 65536]


def test_only_ollama_is_told_of_its_own_settings():
    told = {server.name for server in (*SERVERS, UNKNOWN) if "num_ctx" in " ".join(server.remedies)}
    assert told == {"ollama"}


def test_a_runs_session_has_the_lookups_of_its_setup(bench):
    record(bench.store, lookup("/props", PROPS, named_session="r.a.setup", run="r"))
    assert cut_prompt(bench, "r.a.1.1", run="r") == server_named("llama.cpp").remedies.context
