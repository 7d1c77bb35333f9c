"""The real Hermes is recorded as people set it up, with no flag and no change to its files."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from proxy.backend import Backend
from proxy.launcher.hermes import HermesSetup
from proxy.launcher.hermes_install import PLUGINS, installed
from proxy.launcher.hermes_plugin import VARIABLE
from tests.support.backend import document
from tests.support.command import cli, cli_json
from tests.support.hermes import PROGRAM, USAGE, main_requests, scripted
from tests.support.processes import stored
from tests.support.wire import CHAT, call, call_reply, text_reply

KEY = "made-" + "up-key-one"
OTHER_KEY = "made-" + "up-key-two"
HELLO = text_reply("Hello.", usage=USAGE)


def main_turns(hermes):
    return [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]


def assert_keys_stay_private(hermes, done):
    kept = b"".join(path.read_bytes() for path in hermes.captures.rglob("*") if path.is_file())
    shown = done.stdout + done.stderr + str([(each.request_body, each.response_body) for each in main_turns(hermes)])
    assert not any(key in shown or key.encode() in kept for key in (KEY, OTHER_KEY))


@pytest.mark.parametrize("place", ["config", "dotenv"])
def test_lmstudio(hermes, backend, place):
    backend.reply = scripted(HELLO)
    hermes.configure({"provider": "lmstudio"} | ({"base_url": f"{backend.url}/v1"} if place == "config" else {}))
    if place == "dotenv":
        (hermes.home / ".env").write_text(f"LM_BASE_URL={backend.url}/api/v1\nLM_API_KEY={KEY}\n")

    done = hermes.run("Hi")

    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert len(main_turns(hermes)) == len(main_requests(backend)) == 1
    assert (main_requests(backend)[0].headers["Authorization"] == f"Bearer {KEY}") == (place == "dotenv")
    assert_keys_stay_private(hermes, done)


def test_a_named_provider_keeps_its_key_body_and_headers_and_its_tools_see_no_key(hermes, backend):
    backend.reply = scripted(call_reply(call("terminal", {"command": "env"}, "call_1"), usage=USAGE), HELLO)
    extras = {"extra_body": {"top_k": 7}, "extra_headers": {"X-Gate": OTHER_KEY}}
    box = {"name": "My Box", "base_url": f"{backend.url}/v1", "api_key": KEY, **extras}
    hermes.configure({"provider": "custom:my-box"}, custom_providers=[box])
    config = (hermes.home / "config.yaml").read_bytes()

    done = hermes.run("Hi")

    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    first, second = main_requests(backend)
    assert (first.headers["Authorization"], first.headers["X-Gate"]) == (f"Bearer {KEY}", OTHER_KEY)
    assert first.json["top_k"] == 7
    assert "HERMES_HOME" in second.json["messages"][-1]["content"]
    assert len(main_turns(hermes)) == 2
    assert (hermes.home / "config.yaml").read_bytes() == config
    assert_keys_stay_private(hermes, done)


def test_a_profiles_provider_that_a_wrapper_chooses(hermes, backend, tmp_path):
    backend.reply = scripted(HELLO)
    hermes.home = hermes.home / "profiles" / "work"
    hermes.home.mkdir(parents=True)
    box = {"api": "${BOX_URL}", "key_env": "BOX_KEY", "extra_body": {"top_k": 7}}
    hermes.configure({"provider": "openrouter"}, providers={"box": box})
    (hermes.home / ".env").write_text(f"BOX_URL={backend.url}/v1\nBOX_KEY={KEY}\n")
    (alias := tmp_path / "work.sh").write_text(f'#!/bin/sh\nexec {shlex.quote(str(hermes.program))} -p work "$@"\n')
    alias.chmod(0o755)

    command = (alias, "-z", "Hi", "--provider", "box", "-m", "m")
    done = cli("run", "--captures", hermes.captures, "--", *command, env=hermes.env, cwd=hermes.work)

    assert done.returncode == 0, done.stderr
    (sent,) = main_requests(backend)
    assert (sent.headers["Authorization"], sent.json["top_k"], len(main_turns(hermes))) == (f"Bearer {KEY}", 7, 1)


def test_a_program_that_starts_hermes_sees_no_key(hermes, backend):
    backend.reply = scripted(HELLO)
    box = {"name": "box", "base_url": f"{backend.url}/v1", "api_key": KEY, "extra_headers": {"X-Gate": OTHER_KEY}}
    hermes.configure({"provider": "box"}, custom_providers=[box])
    script = f"import os, subprocess; print(os.environ); subprocess.run({hermes.chat('Hi')!r}, check=True)"

    options = ("--captures", hermes.captures, "--backend", backend.url)
    done = cli("run", *options, "--", sys.executable, "-c", script, env=hermes.env, cwd=hermes.work)

    assert (done.returncode, len(main_turns(hermes))) == (0, 1), done.stderr
    (sent,) = main_requests(backend)
    assert (sent.headers["Authorization"], sent.headers["X-Gate"]) == (f"Bearer {KEY}", OTHER_KEY)
    assert_keys_stay_private(hermes, done)


def test_subagents_and_fallbacks_on_other_servers_are_recorded(hermes, backend, new_backend):
    worker, spare = new_backend(), new_backend()
    delegation = call_reply(call("delegate_task", {"goal": "Say hello"}, "call_1"), usage=USAGE)
    backend.reply = scripted(delegation, document({"error": {"message": "no such model"}}, 404))
    worker.reply, spare.reply = scripted(HELLO), scripted(HELLO)
    hermes.configure(
        {"provider": "ollama"},
        delegation={"base_url": f"{worker.url}/v1", "api_key": KEY, "model": "small"},
        fallback_providers=[{"provider": "custom", "model": "m2", "base_url": f"{spare.url}/v1", "api_key": OTHER_KEY}],
    )
    (hermes.home / ".env").write_text(f"CUSTOM_BASE_URL={backend.url}/v1\n")

    done = hermes.run("Hi")

    assert (done.returncode, "tachograph: warning" in done.stderr) == (0, False), done.stderr
    recorded = [exchange.backend for exchange in stored(hermes.captures)]
    for server in (backend, worker, spare):
        assert recorded.count(server.url) == sum(received.path == CHAT for received in server.received) > 0
    assert main_requests(worker)[0].headers["Authorization"] == f"Bearer {KEY}"
    assert main_requests(spare)[0].headers["Authorization"] == f"Bearer {OTHER_KEY}"
    assert_keys_stay_private(hermes, done)


# What "always allow", `hermes model` and `/model --global` do. Then it is killed, and so is its parent if told to.
SAVE = """
import os, sys
from tools.approval import save_permanent_allowlist
from hermes_cli.config import load_config, save_config
from hermes_cli.runtime_provider import resolve_runtime_provider
save_permanent_allowlist({"rm"})
config = load_config()
config["custom_providers"].append({"name": "new", "base_url": "http://127.0.0.1:9/v1"})
config["model"]["base_url"] = resolve_runtime_provider()["base_url"]
save_config(config)
for process in [os.getppid()] * len(sys.argv[1:]) + [os.getpid()]:
    os.kill(process, 9)
"""


def test_what_hermes_saves_is_as_without_the_proxy_though_both_are_killed(hermes, backend):
    box = {"name": "box", "base_url": f"{backend.url}/v1", "api_key": KEY}
    model = {"provider": "custom", "base_url": box["base_url"]}
    hermes.configure(model, custom_providers=[box], delegation={"base_url": "http://127.0.0.1:9/v1"})
    command, config = (PROGRAM.with_name("python"), "-c", SAVE), hermes.home / "config.yaml"
    before = config.read_text()
    subprocess.run(command, env=os.environ | hermes.env, check=False)
    alone = config.read_text()
    config.write_text(before)

    done = cli("run", "--captures", hermes.captures, "--", *command, "both", env=hermes.env)

    assert [entry["name"] for entry in yaml.safe_load(alone)["custom_providers"]] == ["box", "new"]
    assert (done.returncode, config.read_text()) == (-9, alone), done.stderr
    assert len(list((hermes.home / PLUGINS).iterdir())) == 1
    cli("run", "--captures", hermes.captures, "--", "true", env=hermes.env)
    assert not (hermes.home / PLUGINS).exists()


def test_a_hosted_provider_gives_way_to_the_backend_behind_the_installers_launcher(hermes, backend, tmp_path):
    backend.reply = scripted(HELLO)
    hermes.configure({"provider": "openrouter", "base_url": "https://openrouter.ai/api/v1", "api_key": KEY})
    (launcher := tmp_path / "hermes").write_text(
        f'#!/bin/sh\nunset PYTHONPATH\nexec {shlex.quote(str(PROGRAM))} "$@"\n'
    )
    launcher.chmod(0o755)

    options = ("--captures", hermes.captures, "--backend", backend.url)
    done = cli("run", *options, "--", launcher, "-z", "Hi", env=hermes.env, cwd=hermes.work)

    assert (done.returncode, len(main_turns(hermes))) == (0, 1), done.stderr
    assert not any(KEY in str(received.headers) for received in backend.received)


def test_a_guards_stop_does_not_move_hermes_to_a_fallback_outside_the_proxy(hermes, backend):
    backend.reply = scripted(call_reply(call("terminal", {"command": "exit 2"}, "call_1"), usage=USAGE))
    fallback = {"provider": "openrouter", "model": "other"}
    hermes.configure({"provider": "custom", "base_url": f"{backend.url}/v1"}, fallback_providers=[fallback])

    done = hermes.run("Hi", "--max-errors", "0")

    assert (done.returncode, "Stopped by tachograph" in done.stdout) == (3, True), done.stderr
    assert [(bool(turn.stop), turn.status) for turn in main_turns(hermes)] == [(False, 200), (True, 200)]


EACH_LIBRARY = """
import asyncio, httpx, importlib.util, requests, sys, urllib.request
spec = importlib.util.spec_from_file_location("plugin", sys.argv[1])
spec.loader.exec_module(importlib.util.module_from_spec(spec))
url = sys.argv[2] + "/chat/completions"
assert httpx.post(url, content=b"sent").url == url
asyncio.run(httpx.AsyncClient().post(url, content=b"sent"))
requests.post(url, data=b"sent")
urllib.request.urlopen(urllib.request.Request(url, b"sent"))
"""


def test_the_plugin_redirects_each_library_past_an_http_proxy_and_names_hermes_session(hermes, backend):
    backend.reply = document({})
    own = "http://127.0.0.1:9/v1"
    hermes.configure({"provider": "custom", "base_url": own})
    setup = HermesSetup.read(["hermes"], hermes.env)
    routing = setup.routing({"main": Backend.parse(own)})
    with installed(routing, backend.url) as variables:
        plugin = hermes.home / PLUGINS / variables[VARIABLE] / "__init__.py"
        given = hermes.env | variables | {"NO_PROXY": "", "no_proxy": "", "HERMES_SESSION_ID": "own_id"}
        subprocess.run([PROGRAM.with_name("python"), "-c", EACH_LIBRARY, plugin, own], env=given, check=True)
    assert [(got.path, got.body) for got in backend.received] == [(CHAT, b"sent")] * 4
    assert routing.agent_ids == ["own_id"]


def test_no_request_goes_to_the_server_that_the_backend_replaces(hermes, backend, new_backend):
    backend.reply, replaced = scripted(HELLO), new_backend()
    hermes.configure({"provider": "lmstudio", "base_url": f"{replaced.url}/v1", "context_length": None})

    done = hermes.run("Hi", "--backend", backend.url)

    assert (done.returncode, len(main_turns(hermes)), replaced.received) == (0, 1, []), done.stderr


def test_a_plain_provider_is_recorded_with_its_subagents(hermes, backend):
    def calling(tool, **arguments):
        return call_reply(call(tool, arguments, f"call_{len(str(arguments))}"), usage=USAGE)

    wait = calling("terminal", command="for i in $(seq 600); do [ -e made ] && break; sleep 0.1; done")
    parent = scripted(calling("delegate_task", goal="Make the file"), wait, HELLO)
    worker = scripted(calling("terminal", command="touch made"), HELLO)
    backend.reply = lambda got: (worker if b"You are a focused subagent" in got.body else parent)(got)
    hermes.configure({"provider": "custom", "base_url": f"{backend.url}/v1", "api_key": KEY, "context_length": None})

    done = hermes.run("Hi")

    assert done.returncode == 0, done.stderr
    sent = [received for received in backend.received if received.path == CHAT]
    roles = [exchange.role for exchange in stored(hermes.captures)]
    assert (len(roles) >= len(sent), "subagent" in roles) == (True, True)
    assert {received.headers["Authorization"] for received in sent} == {f"Bearer {KEY}"}


def test_a_hermes_that_reaches_the_proxy_and_refuses_the_model_is_said_to(hermes, backend):
    listed = document({"data": [{"id": "m", "context_length": 4096}]})
    backend.reply = lambda received: listed if received.path == "/v1/models" else document({}, 404)
    hermes.configure({"provider": "custom", "base_url": f"{backend.url}/v1", "context_length": None})

    done = hermes.run("Hi")

    assert "Hermes reached the proxy, and then ended with status 1" in done.stderr
    assert "--provider" not in done.stderr


@pytest.mark.parametrize("recorder", ["run", "serve"])
def test_hermes_own_id_finds_the_session_after_its_home_is_gone(hermes, backend, serve, recorder, monkeypatch):
    backend.reply = scripted(HELLO)
    hermes.configure({"provider": "custom", "base_url": f"{backend.url}/v1"})
    if recorder == "run":
        done = hermes.run("Say hello")
    else:
        monkeypatch.setenv("HERMES_HOME", str(hermes.home))
        proxy = serve()
        env = os.environ | hermes.env | {"CUSTOM_BASE_URL": f"{proxy.url}/v1"}
        done = subprocess.run(
            hermes.chat("Say hello"), env=env, cwd=hermes.work, input="", text=True, capture_output=True, check=True
        )
        assert proxy.stop() == 0
    shutil.rmtree(hermes.home)

    (own_id,) = set(re.findall(r"\d{8}_\d{6}_[0-9a-f]+", done.stdout + done.stderr))
    session = cli_json("show", own_id, "--captures", hermes.captures)["session"]
    assert (session["agent_ids"], session["turns"]) == ([own_id], 1)
