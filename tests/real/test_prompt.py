"""The parts of a prompt, held against llama-server's tokeniser."""

from collections import Counter

import pytest

from tests.support.apis import MESSAGES
from tests.support.cases import DATA, ROOT
from tests.support.command import cli_json
from tests.support.hermes import scripted
from tests.support.ports import reserved_port
from tests.support.programs import program
from tests.support.servers import running
from tests.support.wire import call, call_reply, called, request, result, system, text_reply, user

pytestmark = [pytest.mark.real, pytest.mark.model]


@pytest.fixture
def llama(offline, models):
    port = reserved_port()
    command = [program("llama", "bin", "llama-server"), "-m", models / "q8.gguf", "--host", "127.0.0.1"]
    command += ["--port", str(port), "--jinja", "--chat-template-file", DATA / "tools.jinja"]
    with running([*command, "-c", "1024", "-np", "1", "-t", "1"], port, "/health"):
        yield f"http://127.0.0.1:{port}"


def shares(parts, *fields):
    total, found = sum(part["tokens"] for part in parts), Counter()
    for part in parts:
        found[*(part[field] for field in fields)] += 100 * part["tokens"] / total
    return found


def test_estimated_shares_of_hermes_prompt_are_within_five_points(hermes, backend, llama):
    """A scripted backend answers, so the model reads none of it."""
    (hermes.work / "timing.py").write_text((ROOT / "captures" / "timing.py").read_text())
    calls = call("read_file", {"path": "timing.py"}, "a"), call("terminal", {"command": "seq 1000 1400; ls -l"}, "b")
    backend.reply = scripted(call_reply(*calls), text_reply())
    assert hermes.run("Read timing.py", "--backend", backend.url).returncode == 0

    for turn in ("1", "2"):
        explain = ("explain", "--turn", turn, "--captures", hermes.captures)
        estimated, exact = cli_json(*explain)["prompt"], cli_json(*explain, "--backend", llama)["prompt"]
        assert [{part["is_estimate"] for part in parts} for parts in (estimated, exact)] == [{True}, {False}]
        for fields in (["part"], ["part", "name"]):
            assert shares(estimated, *fields) == pytest.approx(shares(exact, *fields), abs=5)
    assert shares(exact, "part")["result",] > 20


def test_exact_parts_add_up_to_what_llama_server_read(llama, serve):
    proxy, words = serve(url=llama), "The tide came in and went out."
    history = [system(words), user(f"{words} {words}"), called(call()), result(f"{words} {words} {words}")]
    proxy.send(request(*history, max_tokens=1, stream_options={"include_usage": True}))
    proxy.send(MESSAGES.request(*history, max_tokens=1), path=MESSAGES.path)

    for exchange in proxy.exchanges(2):
        parts = cli_json("explain", exchange.session, "--backend", llama, "--captures", proxy.captures)["prompt"]
        tokens = {part["part"]: part["tokens"] for part in parts if not part["is_estimate"]}
        assert [tokens[part] for part in ("system", "user", "result")] == pytest.approx([8, 16, 24], abs=1)
        assert sum(part["tokens"] for part in parts) == exchange.prompt_tokens
