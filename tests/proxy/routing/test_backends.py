"""Several backends behind one proxy."""

import gzip
import json
import socket
import ssl
import sys

import pytest
import trustme

from tests.support.backend import HANG, document
from tests.support.command import cli, cli_json, patched
from tests.support.ports import dead_url
from tests.support.processes import eventually, stored
from tests.support.wire import CHAT, call, call_reply, called, request, result, text_reply, user


def having(*models, reply=None):
    def answer(received):
        if received.path == "/v1/models":
            return document(
                {"object": "list", "data": [{"id": model, "port": received.headers["Host"]} for model in models]}
            )
        return reply or text_reply()

    return answer


def sent_to(backend):
    return [received for received in backend.received if received.path != "/v1/models"]


@pytest.fixture
def aux(new_backend):
    return new_backend()


@pytest.fixture
def pair(listen, backend, aux):
    both = ("--backend", f"main={backend.url}", "--backend", f"aux={aux.url}/v1")
    # Or a busy machine would send a request on before the lists of models have come.
    patient = patched({"proxy.routing.router.FIRST_WAIT_S": 600})
    return lambda *arguments, **options: listen("serve", *both, *arguments, under=patient, **options)


def reached(proxy, backends, *arguments, **options):
    """The position of the one backend that got the request."""
    before = [len(sent_to(backend)) for backend in backends]
    proxy.send(*arguments, **options)
    (position,) = [index for index, backend in enumerate(backends) if len(sent_to(backend)) > before[index]]
    return position


def test_the_name_in_the_url_wins_and_joins_a_session_in_either_order(pair, backend, aux):
    proxy = pair("--route", "m=main")
    for number, prefix in enumerate(("/b/aux/s/one", "/s/one/b/aux", "/b/main/s/one", "/s/one")):
        assert proxy.send(request(user(str(number))), path=f"{prefix}{CHAT}?beta=true").status == 200
    assert [received.path for received in (*aux.received, *backend.received)] == [f"{CHAT}?beta=true"] * 4
    assert [(e.session, e.backend) for e in proxy.exchanges(4)] == [("one", aux.url)] * 2 + [("one", backend.url)] * 2

    proxy.get("/b/aux/metrics")
    assert aux.received[-1].path == "/metrics"
    missed = proxy.send(path=f"/b/auks{CHAT}")
    assert (missed.status, missed.error["code"], "main, aux" in missed.error["message"]) == (
        404,
        "unknown_backend",
        True,
    )
    assert "main, aux" in proxy.send(path="/b/auks/api/chat").error.lower()

    eventually(lambda: proxy.metric("requests_total") == 4)
    for metrics in (["requests_total"], ["outcomes_total"], ["ttft_seconds_count", "suspect_turns_total"]):
        assert [sum(proxy.metric(one, backend=name) for one in metrics) for name in ("main", "aux")] == [2, 2]
    proxy.stop()
    assert (proxy.log.count("m on aux"), proxy.log.count("m on main")) == (2, 2)


def test_one_bare_url_is_relayed_whatever_the_path(serve, backend):
    proxy = serve()
    proxy.get("/b/aux/v1/models")
    proxy.send(headers={"Authorization": "Bearer own"})
    assert [received.path for received in backend.received] == ["/b/aux/v1/models", CHAT]
    assert backend.received[1].headers["Authorization"] == "Bearer own"


def test_routes_choose_by_model_wherever_a_request_names_it(pair, backend, aux):
    proxy = pair("--route", "small-x=main", "--route", "small*=aux", "--route", "org/v?[1m]=aux")
    both = (backend, aux)
    models = ("small:1b", "small-x", "org/v2[1m]", "org/v21", "Small", "a-small", None)
    assert [reached(proxy, both, request(model=model)) for model in models] == [1, 0, 1, 0, 0, 0, 0]

    long = {"messages": [user('"model": "m" ' * 250_000)], "model": "small", "metadata": {"model": "m"}}
    assert (reached(proxy, both, long), aux.received[-1].body) == (1, json.dumps(long).encode())
    assert reached(proxy, both, gzip.compress(json.dumps(long).encode()), headers={"Content-Encoding": "gzip"}) == 1
    assert reached(proxy, both, {"name": "small"}, path="/api/show") == 1
    assert reached(proxy, both, {"name": "small"}, path="/v1/files") == 0
    assert reached(proxy, both, b"not json") == 0
    probes = ("/v1/models/org%2Fv2%5B1m%5D", "/props?model=small", "/props", "/api/tags")
    assert [reached(proxy, both, path=path, method="GET") for path in probes] == [1, 1, 0, 0]
    # With routes, only their own backends are asked for a list.
    assert sent_to(backend) == backend.received


def test_without_routes_a_model_goes_to_the_first_backend_that_lists_it(pair, backend, aux):
    backend.reply, aux.reply = having("big", "shared"), having("shared", "small:latest")
    proxy, both = pair(), (backend, aux)
    models = ("small", "small:latest", "big", "shared", "unlisted")
    assert [reached(proxy, both, request(model=model)) for model in models] == [1, 1, 0, 0, 0]

    asked = len(aux.received) - len(sent_to(aux))
    assert reached(proxy, both, request(model="small")) == 1
    assert len(aux.received) - len(sent_to(aux)) == asked

    aux.reply = having("shared", "pulled")
    assert reached(proxy, both, request(model="pulled")) == 1


def test_an_https_backend_lists_its_models_under_the_users_own_authority(listen, backend, new_backend, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = new_backend(tls=context)
    backend.reply, secure.reply = having("big"), having("small")
    both = ("--backend", f"main={backend.url}", "--backend", f"secure={secure.url}")
    proxy = listen("serve", *both, env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})
    eventually(lambda: b'"small"' in proxy.get("/v1/models").body)


def test_an_outage_moves_no_model_and_holds_up_no_other_backend(pair, backend, aux):
    backend.reply, aux.reply = having("big", "shared"), having("shared", "small")
    proxy = pair()
    proxy.send(request(model="small"))
    backend.close()
    assert (proxy.send(request(model="shared")).status, len(sent_to(aux))) == (502, 1)
    assert proxy.send(request(model="small")).status == 200
    eventually(lambda: "Backend main does not list its models" in proxy.log)


def test_a_backend_that_hangs_or_lists_nonsense_harms_no_request(listen, backend, aux):
    backend.reply, aux.reply = having("big"), document({"data": "none"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = (backend.url, aux.url, f"http://127.0.0.1:{silent.getsockname()[1]}", dead_url())
        proxy = listen("serve", *(word for url in urls for word in ("--backend", url)))
        assert [proxy.send(request(model=model)).status for model in ("big", "unlisted")] == [200, 200]
        assert (len(sent_to(backend)), proxy.stop()) == (2, 0)
    assert "not a list of models" in proxy.log


@pytest.mark.parametrize(
    ("routes", "expected"),
    [
        ((), {"big": 0, "shared": 0, "small": 1, "tiny": 1}),
        (("--route", "s*=aux"), {"big": 0, "shared": 1, "small": 1}),
    ],
)
def test_the_list_of_models_is_what_a_request_would_reach(pair, backend, aux, routes, expected):
    backend.reply, aux.reply = having("big", "shared"), having("shared", "small", "tiny")
    proxy, hosts = pair(*routes), [own.url.removeprefix("http://") for own in (backend, aux)]
    listed = json.loads(proxy.get("/s/one/v1/models", headers={"Accept-Encoding": "gzip"}).body)
    assert [(model["id"], hosts.index(model["port"])) for model in listed["data"]] == list(expected.items())
    assert [model["id"] for model in json.loads(proxy.get("/b/main/v1/models").body)["data"]] == ["big", "shared"]

    backend.reply = document({"error": "no key"}, 401)
    refused = proxy.get("/v1/models")
    assert (refused.status, refused.error) == (401, "no key")


def everything_in(backend):
    return " ".join(f"{received.path} {received.headers}" for received in backend.received)


def test_no_key_reaches_another_backend(pair, backend, aux, new_backend):
    keyless = new_backend()
    backend.reply, aux.reply, keyless.reply = having("m"), having("small"), having("free", reply=document({}, 401))
    env = {"TACHOGRAPH_BACKEND_KEY_AUX": "aux-secret", "TACHOGRAPH_BACKEND_KEY": "stray-secret"}
    proxy = pair("--backend", f"no.key={keyless.url}", env=env)
    own = dict.fromkeys(("Authorization", "X-Api-Key", "X-Goog-Api-Key", "Cookie"), "client-secret")
    own |= {"Anthropic-Version": "1", "Content-Type": "application/json"}
    for prefix, model in (("", "m"), ("", "small"), ("", "free"), ("/b/aux", "m"), ("/b/no.key", "m")):
        proxy.send(request(model=model), path=f"{prefix}{CHAT}?key=client-secret&beta=true", headers=own)
    proxy.get("/v1/models", headers=own)
    proxy.send(headers={"Authorization": "Bearer aux-secret", "X-Api-Key": "aux-secret"})

    secrets = ("client-secret", "aux-secret", "stray-secret")
    seen = [[secret for secret in secrets if secret in everything_in(own)] for own in (backend, aux, keyless)]
    assert seen == [["client-secret"], ["aux-secret"], []]
    assert {received.headers["Authorization"] for received in aux.received} == {"Bearer aux-secret"}
    assert backend.received[0].headers["Authorization"] == "client-secret"
    assert {(r.path, r.headers["Anthropic-Version"]) for r in sent_to(keyless)} == {(f"{CHAT}?beta=true", "1")}
    proxy.stop()
    assert "for main, set TACHOGRAPH_BACKEND_KEY_MAIN" in proxy.log
    assert proxy.log.count("set TACHOGRAPH_BACKEND_KEY_NO_KEY") == 1
    assert "secret" not in proxy.log


def test_the_unnamed_key_goes_to_the_bare_url_alone(serve, backend, aux):
    proxy = serve("--backend", f"aux={aux.url}", "--route", "small=aux", env={"TACHOGRAPH_BACKEND_KEY": "k"})
    proxy.send(), proxy.send(request(model="small"))
    assert [own.received[0].headers["Authorization"] for own in (backend, aux)] == ["Bearer k", None]


def test_overrides_stay_with_their_backend(listen, backend, aux, tmp_path):
    (tmp_path / "t.toml").write_text(
        'seed = 1\nroute = ["tiny=aux"]\n'
        f'[backends.main]\nurl = "{backend.url}"\nseed = 2\ntemperature = 1\nstart = "false"\n'
        f'[backends.aux]\nurl = "{aux.url}"\nkey = "k"\nmodel = "small"\nmax_tokens = 9\n'
    )
    flags = ("--model", "big", "--temperature", "0.5", "--extra-body", '{"top_k": 3}', "--include-usage")
    proxy = listen("serve", "--config", tmp_path / "t.toml", *flags)
    for model in ("m", "tiny", "small"):
        proxy.send(request(model=model))

    counted = request(stream_options={"include_usage": True})
    assert [r.json for r in backend.received] == [counted | {"model": "big", "temperature": 0.5, "seed": 2, "top_k": 3}]
    assert [r.json for r in sent_to(aux)] == [counted | {"model": "small", "max_tokens": 9}] * 2
    assert {received.headers["Authorization"] for received in aux.received} == {"Bearer k"}
    assert "for tiny; overrides model, max_tokens, include_usage" in proxy.log


def test_a_session_and_its_cap_span_the_backends(pair, backend, aux, captures, tmp_path):
    proxy, history, statuses = pair("--max-errors", "1", "--route", "small=aux"), [user("go")], []
    for number, model in enumerate(("m", "small", "m", "small")):
        backend.reply = aux.reply = call_reply(call(id=f"c{number}"))
        statuses.append(proxy.send(request(*history, model=model)).status)
        history += [called(call(id=f"c{number}")), result({"error": "no"}, f"c{number}")]
    assert statuses == [200, 200, 422, 422]
    proxy.stop()
    assert len(cli_json("sessions", "--captures", captures)) == 1
    cli("report", "last", "--captures", captures, "-o", tmp_path / "r.html")
    assert all(own.url in (tmp_path / "r.html").read_text() for own in (backend, aux))


def test_exit_interrupts_the_replies_of_every_backend(pair, backend, aux, captures):
    backend.reply = aux.reply = [HANG]
    proxy = pair("--drain-timeout", "0.1")
    connections = [proxy.open(path=f"/b/{name}{CHAT}") for name in ("main", "aux")]
    eventually(lambda: backend.received and aux.received)
    assert proxy.stop() == 0
    assert [exchange.outcome for exchange in stored(captures)] == ["interrupted"] * len(connections)


def test_run_gives_each_backends_url_and_none_of_their_keys(backend, aux, captures, tmp_path):
    (config := tmp_path / "tachograph.toml").write_text(
        f'[backends.main]\nurl = "{backend.url}"\nkey_env = "MAIN_KEY"\n'
    )
    keys = {"TACHOGRAPH_BACKEND_KEY_AUX": "aux-secret", "MAIN_KEY": "main-secret"}
    script = (
        "import os, sys, urllib.request as u\n"
        "assert sys.argv[2] == os.environ['TACHOGRAPH_URL_AUX'] and '-secret' not in str(os.environ)\n"
        "for url in sys.argv[1:]: u.build_opener(u.ProxyHandler({})).open(url + '/chat/completions', b'{}').read()"
    )
    both = ("--backend", f"main={backend.url}", "--backend", f"aux={aux.url}")
    command = ("--", sys.executable, "-c", script, "{url}", "{url:aux}")
    done = cli("run", "--captures", captures, *both, *command, env=keys | {"TACHOGRAPH_CONFIG": str(config)})
    assert done.returncode == 0, done.stderr
    assert sent_to(backend)[0].headers["Authorization"] == "Bearer main-secret"
    assert [e.backend for e in stored(captures, "last")] == [backend.url, aux.url]


def test_run_warns_of_a_url_variable_that_it_will_not_set(backend, tmp_path):
    (tmp_path / "hermes").write_text("#!/bin/sh\n")
    (tmp_path / "hermes").chmod(0o755)
    (tmp_path / "config.yaml").write_text("auxiliary:\n  vision:\n    base_url: ${TACHOGRAPH_URL_EYES}\n")
    done = cli("run", "--backend", backend.url, "--", tmp_path / "hermes", "chat", env={"HERMES_HOME": str(tmp_path)})
    assert (done.stderr.count("warning"), "add --backend eyes=URL" in done.stderr) == (1, True), done.stderr


A, B = "http://127.0.0.1:9", "http://127.0.0.1:7"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"serve --backend a={A} --backend a={B}", "two backends are named a"),
        (f"serve --backend a.b={A} --backend A-b={B}", "would share the key in TACHOGRAPH_BACKEND_KEY_A_B"),
        (f"serve --backend a={A} --backend b=box:80", "b: the backend must be a URL"),
        (f"serve --backend a={A} --backend b=http://127.0.0.1:8484", "own address"),
        (f"serve --backend a={A} --route m=b", "--route m=b names no backend; they are a"),
        (f"serve --backend a={A} --route m", "such as 'qwen3*=ollama'"),
        (f"run --backend a={A} -- true {{url:b}}", "{url:b} names no backend"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause(arguments, cause):
    done = cli(*arguments.split())
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr


@pytest.mark.parametrize("names", [{"aliases": ["tiny"]}, {"meta": {"llamaswap": {"aliases": ["tiny"]}}}])
def test_an_alias_goes_to_the_backend_of_its_model(pair, backend, aux, names):
    backend.reply = having("big")
    aux.reply = lambda got: document({"data": [{"id": "small", **names}]}) if got.method == "GET" else text_reply()
    assert pair().send(request(model="tiny")).status == 200
    assert (sent_to(backend), [received.json["model"] for received in sent_to(aux)]) == ([], ["tiny"])


def test_a_route_covers_the_other_names_of_its_model(pair, backend, aux):
    listed = [{"id": "small", "aliases": ["tiny", "shared"]}, {"id": "long", "aliases": ["short"]}, {"id": "q:latest"}]
    backend.reply = having("big", "shared")
    aux.reply = lambda got: document({"data": [*listed, {"id": "other"}]}) if got.method == "GET" else text_reply()
    proxy = pair("--route", "small=aux", "--route", "short=aux", "--route", "q:*=aux")
    models = ("tiny", "long", "q", "shared", "other", "big")
    assert [reached(proxy, (backend, aux), request(model=model)) for model in models] == [1, 1, 1, 0, 0, 0]
