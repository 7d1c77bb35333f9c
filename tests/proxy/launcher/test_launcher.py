import sys

import pytest

from proxy.launcher.child import routed_environment
from tests.support.apis import MESSAGES, OLLAMA_CHAT
from tests.support.command import cli
from tests.support.processes import stored

URL = "http://127.0.0.1:1/s/a/v1"
AGENT = """
import anthropic, ollama
messages = [{"role": "user", "content": "Hi"}]
print(list(ollama.chat("m", messages, stream=True))[0].message.content)
with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as events:
    print(events.get_final_text())
"""


def test_run_routes_unconfigured_anthropic_and_ollama_clients(offline, backend, captures):
    backend.reply = lambda received: (MESSAGES if received.path == MESSAGES.path else OLLAMA_CHAT).steps("Hello.")
    no_keys = dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY"), "")
    done = cli("run", "--backend", backend.url, "--captures", captures, "--", sys.executable, "-c", AGENT, env=no_keys)
    assert (done.returncode, done.stdout) == (0, "Hello.\nHello.\n"), done.stderr
    assert [exchange.api for exchange in stored(captures)] == ["ollama_chat", "messages"]


def test_hermes_and_a_users_own_key_are_left_alone():
    assert "ANTHROPIC_AUTH_TOKEN" not in routed_environment({"ANTHROPIC_API_KEY": "own"}, URL)
    assert not any(name.startswith(("ANTHROPIC", "OLLAMA")) for name in routed_environment({}, URL, is_hermes=True))


@pytest.mark.parametrize(
    ("name", "value", "is_passed"),
    [
        ("TACHOGRAPH_BACKEND_KEY_BOX", "secret", False),
        ("TACHOGRAPH_CAPTURES", "postgresql://me:secret@db/captures", False),
        ("TACHOGRAPH_CAPTURES", "postgresql://db/captures?password=secret", False),
        ("TACHOGRAPH_CAPTURES", "postgresql://me:sec@ret@db/captures", False),
        ("TACHOGRAPH_CAPTURES", "postgresql://me@db/captures", True),
        ("TACHOGRAPH_CAPTURES", "captures", True),
        ("TACHOGRAPH_BACKEND", "main=http://box aux=https://me:secret@far", False),
        ("TACHOGRAPH_BACKEND", "https://secret@far", False),
        ("TACHOGRAPH_BACKEND", "http://box/v1", True),
        ("TACHOGRAPH_OTLP_ENDPOINT", "https://me:secret@collector", False),
        ("AGENTS_OWN", "https://me:secret@far", True),
    ],
)
def test_the_command_gets_no_secret_of_the_proxys(name, value, is_passed):
    assert (name in routed_environment({name: value}, URL)) == is_passed
