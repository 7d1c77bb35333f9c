import json
import sys
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values

from proxy.backend import Backend
from proxy.launcher.hermes import CannotRoute, HermesSetup
from proxy.launcher.hermes_command import HermesCommand
from proxy.launcher.hermes_config import merged
from proxy.launcher.hermes_endpoints import CUSTOM
from proxy.launcher.hermes_overlay import applied
from tests.support.backend import document
from tests.support.command import cli
from tests.support.wire import CHAT, completion, said

PROXY, BOX, OTHER = "http://127.0.0.1:1/s/a", "http://box:1/v1", "http://other:2/v1"
KEY = "made-" + "up-key"


def setup_of(home, config, dotenv="", command=("hermes", "chat"), **environment):
    (home / "config.yaml").write_text(config if isinstance(config, str) else json.dumps(config))
    (home / ".env").write_text(dotenv)
    return HermesSetup.read(command, {"HERMES_MANAGED_DIR": str(home / "managed"), **environment}, home)


def routing_of(setup, url=BOX):
    return setup.routing({"main": Backend.parse(url)})


def as_hermes_sees_it(routing):
    with applied(routing, PROXY) as variables:
        folder = Path(variables["HERMES_MANAGED_DIR"])
        assert not any(KEY in file.read_text() for file in folder.iterdir())
        overlay, dotenv = yaml.safe_load((folder / "config.yaml").read_text()), dotenv_values(folder / ".env")
    assert not folder.exists()
    return merged(routing.setup.own.config, overlay), variables | routing.setup.own.dotenv | dotenv


def named(entry, provider="box"):
    return {"model": {"provider": provider}, "providers": {"box": entry}}


@pytest.mark.parametrize(
    ("config", "dotenv", "key"),
    [
        *(
            ({"model": {"provider": provider, "base_url": BOX, "api_key": KEY}}, "", KEY)
            for provider in ("custom", "Ollama", "vllm", "llama.cpp", "local", "auto", "")
        ),
        ({"model": {"provider": "custom", "base_url": BOX, "key_env": "K"}}, f"K={KEY}", KEY),
        ({"model": {"provider": "custom", "api_base": BOX, "api_key": "${K}"}}, f"export K='{KEY}'", KEY),
        ({"model": {"provider": "custom", "base_url": BOX, "api_key": "${FROM_A_VAULT}"}}, "", ""),
        ({"model": "name", "provider": "custom", "base_url": BOX}, "", ""),
        ({"model": {"provider": "custom", "base_url": OTHER}}, f"\ufeffCUSTOM_BASE_URL={BOX}\r\n", ""),
        ({"model": {"base_url": BOX}, "custom_providers": [{"name": "b", "base_url": BOX, "api_key": KEY}]}, "", KEY),
        ({"model": {"provider": "lmstudio", "base_url": "http://box:1/api/v1/"}}, f"LM_API_KEY={KEY}", KEY),
        ({"model": {"provider": "lm-studio"}}, "LM_BASE_URL=http://box:1", ""),
        ({"model": {"provider": "openai-api", "base_url": BOX}}, f"OPENAI_API_KEY={KEY}", KEY),
        ({"model": {"provider": "openai-api"}}, f"OPENAI_BASE_URL={BOX}", ""),
        (named({"api": BOX, "key_env": "K", "api_key": "stale"}), f"K={KEY}", KEY),
        (named({"url": BOX, "name": "My Box"}, "custom:my-box"), "", ""),
        (named({"baseUrl": BOX, "apiKey": KEY}, "custom:box"), "", KEY),
        (named({"base_url": "${CUSTOM_BASE_URL}"}), f"CUSTOM_BASE_URL={BOX}", ""),
        ({"model": {"provider": "ollama"}, "custom_providers": [{"name": "Ollama", "base_url": BOX}]}, "", ""),
        ({"providers": {"box": {"base_url": BOX}}}, "HERMES_INFERENCE_PROVIDER=box", ""),
    ],
)
def test_the_main_server_and_its_key_are_found_and_no_url_of_it_is_left(tmp_path, config, dotenv, key):
    setup = setup_of(tmp_path, config, dotenv)
    assert (setup.main.url, setup.key_for(Backend.parse(BOX))) == (BOX, key)
    assert setup.key_for(Backend.parse(OTHER)) == ""
    seen, variables = as_hermes_sees_it(routing_of(setup))
    seen["model"].pop("api_base", None)
    if seen["model"].get("provider", "").lower() in CUSTOM and "CUSTOM_BASE_URL" in variables:
        seen["model"]["base_url"] = variables["CUSTOM_BASE_URL"]
    assert "box:1" not in str([seen["model"], seen.get("providers"), seen.get("custom_providers"), variables])


@pytest.mark.parametrize("provider", ["custom", "ollama"])
def test_a_plain_provider_needs_no_managed_setting(tmp_path, provider):
    routing = routing_of(setup_of(tmp_path, {"model": {"provider": provider, "base_url": BOX}}))
    assert (routing.config, as_hermes_sees_it(routing)[1]["CUSTOM_BASE_URL"]) == ({}, f"{PROXY}/v1")


def test_lmstudio_has_a_default_address(tmp_path):
    assert setup_of(tmp_path, {"model": {"provider": "lmstudio"}}).main.url == "http://127.0.0.1:1234/v1"


def test_a_model_given_as_a_string_keeps_its_name(tmp_path):
    with applied(routing_of(setup_of(tmp_path, {"model": "name"})), PROXY) as variables:
        overlay = yaml.safe_load(Path(variables["HERMES_MANAGED_DIR"], "config.yaml").read_text())
    assert overlay == {"model": {"default": "name", "provider": "custom", "base_url": f"{PROXY}/v1"}}


def test_each_other_server_gets_the_key_that_it_would_get_without_the_proxy(tmp_path):
    auxiliary = {
        "vision": {"base_url": OTHER},
        "compression": {"base_url": "http://box:2/v1"},
        "approval": {"base_url": BOX, "fallback_chain": [{"base_url": OTHER, "api_key": KEY}]},
    }
    model = {"provider": "custom", "base_url": BOX, "api_key": "main"}
    routing = routing_of(setup_of(tmp_path, {"model": model, "auxiliary": auxiliary}))
    assert [(other.backend.root, other.backend.authorization, other.takes_client_keys) for other in routing.others] == [
        ("http://other:2", None, False),
        ("http://box:2", "Bearer main", False),
        ("http://other:2", None, True),
    ]
    seen = as_hermes_sees_it(routing)[0]["auxiliary"]
    assert (seen["vision"]["base_url"], seen["approval"]["base_url"]) == (
        f"{PROXY}/b/auxiliary-vision/v1",
        f"{PROXY}/v1",
    )


def test_with_another_backend_all_that_shared_the_main_server_moves(tmp_path):
    config = named({"base_url": "http://box/anthropic"}) | {"delegation": {"base_url": "http://box/anthropic"}}
    routing = routing_of(setup_of(tmp_path, config), OTHER)
    seen, _ = as_hermes_sees_it(routing)
    assert (
        seen["providers"]["box"] == seen["delegation"] == {"base_url": f"{PROXY}/v1", "api_mode": "anthropic_messages"}
    )
    assert routing.others == []


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("delegation: {provider: openrouter}", "delegation are not recorded"),
        ("auxiliary: {vision: {base_url: 'https://api.openai.com/v1'}}", "api.openai.com is a hosted service"),
        ("fallback_providers: [{provider: openrouter}]", "--stop-as-text"),
        ("model: [", "invalid YAML at line 1"),
        ("auxiliary: {vision: {provider: auto, base_url: ''}}\nfallback_model: {provider: lmstudio}", None),
    ],
)
def test_what_stays_outside_the_proxy_is_named(tmp_path, config, cause):
    warnings = [line for line in routing_of(setup_of(tmp_path, config)).notes if line.startswith("warning")]
    assert [cause in line for line in warnings] == [True] * bool(cause)


@pytest.mark.parametrize(
    ("config", "command", "cause"),
    [
        ({}, "hermes chat --provider openrouter", "`--provider openrouter` is not a local server"),
        ({}, "sudo -u me hermes", "`sudo` does not pass on"),
        ({}, "env -i hermes", "`env -i` does not pass on"),
        (named({"base_url": "https://box/v1", "ssl_verify": False}), "hermes", "SSL_CERT_FILE"),
    ],
)
def test_what_cannot_be_routed_is_refused(tmp_path, config, command, cause):
    with pytest.raises(CannotRoute, match=cause):
        routing_of(setup_of(tmp_path, config, command=command.split()), "https://box/v1")


def test_an_administrators_settings_stay_in_force(tmp_path):
    (managed := tmp_path / "managed").mkdir()
    (managed / "config.yaml").write_text("approvals: {mode: manual}")
    (managed / ".env").write_text("RULE=kept")
    seen, variables = as_hermes_sees_it(routing_of(setup_of(tmp_path, {"approvals": {"mode": "off"}}, "RULE=own")))
    assert (seen["approvals"], variables["RULE"]) == ({"mode": "manual"}, "kept")
    (managed / "config.yaml").write_text(f"model: {{base_url: '{BOX}'}}")
    with pytest.raises(CannotRoute, match=r"an administrator has set model\.base_url"):
        routing_of(setup_of(tmp_path, {}))


@pytest.mark.parametrize(
    ("saved", "kept"),
    [
        ({"provider": "custom"}, {"provider": "custom", "base_url": BOX}),
        ({"provider": "custom", "base_url": f"{PROXY}/v1"}, {"provider": "custom", "base_url": BOX}),
        ({"provider": "custom", "base_url": OTHER}, {"provider": "custom", "base_url": OTHER}),
        ({"provider": "openrouter"}, {"provider": "openrouter"}),
    ],
)
def test_a_config_that_is_saved_during_a_run_has_the_users_own_url(tmp_path, saved, kept):
    model = {"provider": "custom", "base_url": BOX, "context_length": 65536}
    with applied(routing_of(setup_of(tmp_path, {"model": model})), PROXY):
        (tmp_path / "config.yaml").write_text(json.dumps({"model": saved, "_config_version": 1}))
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["model"] == kept


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (["/opt/bin/hermes"], []),
        (["timeout", "60", "nice", "-n", "5", "env", "A=/x/hermes", "hermes", "chat"], ["chat"]),
        (["uv", "run", "--project", "here", "--quiet", "hermes", "chat"], ["chat"]),
        (["python", "-m", "hermes_cli.main", "chat"], ["chat"]),
        (["bash", "-lc", "cd work && hermes chat -q 'a; b'; echo done"], ["chat", "-q", "a; b"]),
        (["aider", "--model", "hermes"], None),
        (["sh", "-c", "echo 'open"], None),
    ],
)
def test_hermes_is_found_behind_a_wrapper(command, arguments):
    found = HermesCommand.find(command, {"PATH": ""})
    assert (found and found.arguments) == arguments


def test_the_backend_comes_from_the_active_profile(tmp_path):
    (tmp_path / "profiles" / "work").mkdir(parents=True)
    setup_of(tmp_path / "profiles" / "work", "model: {base_url: 'http://${BOX}/v1'}", "BOX=work")
    assert setup_of(tmp_path, "model: {base_url: 'http://home/v1'}").main.url == "http://home/v1"
    assert setup_of(tmp_path, "", command=("hermes", "-p", "work", "chat")).main.url == "http://work/v1"
    (tmp_path / "active_profile").write_text("work\n")
    assert setup_of(tmp_path, "").main.url == "http://work/v1"
    assert HermesSetup.read(["env", f"HERMES_HOME={tmp_path}", "hermes"], {}).main.url == "http://work/v1"


# As later versions do for any URL but the configured one.
LATER_VERSION = f"""#!{sys.executable}
import os, urllib.request as u
open(os.environ["HERMES_HOME"] + "/started", "w")
request = u.Request(os.environ["CUSTOM_BASE_URL"] + "/chat/completions", b"{{}}")
request.add_header("Authorization", "Bearer no-key-required")
u.build_opener(u.ProxyHandler({{}})).open(request).read()
"""


def run_later_version(home, *options):
    (home / "hermes").write_text(LATER_VERSION)
    (home / "hermes").chmod(0o755)
    return cli("run", *options, "--", home / "hermes", "chat", env={"HERMES_HOME": str(home)})


@pytest.mark.parametrize("is_given", [False, True])
def test_a_later_version_does_not_lose_the_key(tmp_path, backend, captures, is_given):
    backend.reply = document(completion(said("Hello.")))
    setup_of(tmp_path, {"model": {"provider": "custom", "base_url": f"{backend.url}/v1", "key_env": "K"}}, f"K={KEY}")
    done = run_later_version(tmp_path, "--captures", captures, *(("--backend", backend.url) if is_given else ()))
    assert (done.returncode, KEY in done.stderr) == (0, False), done.stderr
    assert [sent.headers["Authorization"] for sent in backend.received if sent.path == CHAT] == [f"Bearer {KEY}"]


def test_hermes_is_not_started_on_a_hosted_provider(tmp_path, captures):
    setup_of(tmp_path, {"model": {"provider": "openrouter"}})
    done = run_later_version(tmp_path, "--captures", captures)
    assert (done.returncode, "'openrouter' is not a local server" in done.stderr) == (2, True)
    assert not (tmp_path / "started").exists()
