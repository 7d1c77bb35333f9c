import json
import sys
from contextlib import ExitStack

import pytest

from proxy.backend import Backend
from proxy.launcher.hermes import CannotRoute, HermesSetup
from proxy.launcher.hermes_command import HermesCommand
from proxy.launcher.hermes_install import PLUGINS, installed
from proxy.launcher.hermes_plugin import SETTINGS, VARIABLE, redirected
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


def plugin_settings(routing):
    with installed(routing, PROXY) as variables:
        folder = routing.setup.own.folder / PLUGINS / variables[VARIABLE]
        text = (folder / SETTINGS).read_text()
    assert (KEY in text, folder.exists()) == (False, False)
    return json.loads(text)


def goes_to(routing, url):
    return redirected(url, plugin_settings(routing)["servers"])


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
def test_the_main_server_and_its_key_are_found(tmp_path, config, dotenv, key):
    setup = setup_of(tmp_path, config, dotenv)
    assert (setup.main.url, setup.key_for(Backend.parse(BOX))) == (BOX, key)
    assert setup.key_for(Backend.parse(OTHER)) == ""
    assert goes_to(routing_of(setup, OTHER), f"{BOX}/chat/completions") == f"{PROXY}{CHAT}"


@pytest.mark.parametrize(
    ("base", "url", "path"),
    [
        (BOX, "http://box:1/api/show", "/api/show"),
        (BOX, "http://BOX:1/props?model=m", "/props?model=m"),
        (BOX, "http://box:1/v1/models/a/b", "/v1/models/a/b"),
        (BOX, "http://box:1/search?q=rain", None),
        (BOX, "http://box:12/v1/models", None),
        (BOX, "https://box:1/v1/models", None),
        (BOX, "http://box:port/v1/models", None),
        ("http://localhost:1", "http://127.0.0.1:1/chat/completions", CHAT),
        (f"https://me:{KEY}@box:443/v3/", "https://box/v3/chat/completions", CHAT),
        ("http://[::1]:1/anthropic", "http://[::1]:1/anthropic/v1/messages?beta=true", "/v1/messages?beta=true"),
    ],
)
def test_only_a_model_servers_own_routes_are_redirected(tmp_path, base, url, path):
    routing = routing_of(setup_of(tmp_path, {"model": {"provider": "custom", "base_url": base}}), OTHER)
    assert goes_to(routing, url) == (path and PROXY + path)


def test_the_url_of_a_saved_key_is_redirected(tmp_path):
    (tmp_path / "auth.json").write_text(json.dumps({"credential_pool": {"lmstudio": [{"base_url": OTHER}]}}))
    routing = routing_of(setup_of(tmp_path, {"model": {"provider": "lm-studio"}}))
    assert goes_to(routing, f"{OTHER}/models") == f"{PROXY}/v1/models"


@pytest.mark.parametrize(
    ("config", "environment", "seen"),
    [
        ({"model": {"provider": "custom", "base_url": OTHER}}, {}, ""),
        ({"model": {"provider": "custom"}}, {"CUSTOM_BASE_URL": OTHER}, OTHER),
        ({"model": {"provider": "custom"}}, {"CUSTOM_BASE_URL": "{url}"}, BOX),
        ({"model": {"provider": "openrouter"}}, {}, BOX),
        (named({"base_url": "${CUSTOM_BASE_URL}"}), {}, BOX),
    ],
)
def test_hermes_sees_a_real_url_or_none_in_its_variable(tmp_path, config, environment, seen):
    assert routing_of(setup_of(tmp_path, config, **environment)).variables["CUSTOM_BASE_URL"] == seen


def test_a_run_leaves_the_plugin_of_another_that_is_running(tmp_path):
    routing = routing_of(setup_of(tmp_path, {}))
    with installed(routing, PROXY) as first:
        plugin_settings(routing)
        assert [path.name for path in (tmp_path / PLUGINS).iterdir()] == [first[VARIABLE]]


@pytest.mark.parametrize("own", ["", "new/home", "new/home/plugins", "new/home/plugins/model-providers"])
def test_the_last_run_to_end_removes_the_folders_that_the_first_made(tmp_path, own):
    (tmp_path / own).mkdir(parents=True, exist_ok=True)
    before = sorted(tmp_path.rglob("*"))
    routing = routing_of(HermesSetup.read(["hermes"], {}, tmp_path / "new" / "home"))
    with ExitStack() as first:
        first.enter_context(installed(routing, PROXY))
        with installed(routing, PROXY) as second:
            first.close()
            assert (tmp_path / "new" / "home" / PLUGINS / second[VARIABLE] / SETTINGS).exists()
    assert sorted(tmp_path.rglob("*")) == before


def test_a_program_of_that_name_needs_no_home(tmp_path):
    (tmp_path / "file").touch()
    with installed(routing_of(HermesSetup.read(["hermes"], {}, tmp_path / "file" / "home")), PROXY) as variables:
        assert variables == {}


def test_a_home_that_cannot_take_the_plugin_is_refused(tmp_path):
    (tmp_path / "plugins").touch()
    with pytest.raises(CannotRoute, match="cannot be written"):
        plugin_settings(routing_of(setup_of(tmp_path, {})))


def test_lmstudio_has_a_default_address(tmp_path):
    assert setup_of(tmp_path, {"model": {"provider": "lmstudio"}}).main.url == "http://127.0.0.1:1234/v1"


def test_each_other_server_is_one_backend_and_gets_the_key_that_hermes_sends(tmp_path):
    auxiliary = {
        "vision": {"base_url": OTHER},
        "approval": {"base_url": BOX, "api_key": "own", "fallback_chain": [{"base_url": OTHER, "api_key": KEY}]},
    }
    model = {"provider": "custom", "base_url": BOX, "api_key": "main"}
    routing = routing_of(setup_of(tmp_path, {"model": model, "auxiliary": auxiliary}))
    assert ([other.backend for other in routing.others], routing.key) == ([Backend("http://other:2")], "")
    assert goes_to(routing, f"{OTHER}/models") == f"{PROXY}/b/auxiliary-vision/v1/models"


def test_with_another_backend_all_that_shared_the_main_server_moves(tmp_path):
    config = named({"base_url": "http://box/anthropic"}) | {"delegation": {"base_url": "http://box/anthropic"}}
    routing = routing_of(setup_of(tmp_path, config), OTHER)
    assert (goes_to(routing, "http://box/anthropic/v1/messages"), routing.others) == (f"{PROXY}/v1/messages", [])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("delegation: {provider: openrouter}", "delegation are not recorded"),
        ("auxiliary: {vision: {base_url: 'https://api.openai.com/v1'}}", "api.openai.com is a hosted service"),
        ("fallback_providers: [{provider: openrouter}]", "fallback_providers.0 are not recorded"),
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
        ({"model": {"provider": "openrouter"}}, "hermes gateway run", "`hermes gateway` keeps the provider"),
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
    (managed / "config.yaml").write_text(f"model: {{provider: custom, base_url: '{BOX}'}}")
    assert goes_to(routing_of(setup_of(tmp_path, {})), f"{BOX}/models") == f"{PROXY}/v1/models"
    with pytest.raises(CannotRoute, match=r"an administrator has set model\.base_url"):
        routing_of(setup_of(tmp_path, {}), OTHER)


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


# It loads no plugin, and sends no key to any URL but the configured one.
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
