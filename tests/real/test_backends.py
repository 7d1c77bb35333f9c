import json
import subprocess

import pytest

from captures.store import Store
from tests.support.bench import kinds
from tests.support.caching import lost_caches
from tests.support.command import cli, cli_json
from tests.support.processes import stored
from tests.support.programs import ollama_serving, program, run_in_shell
from tests.support.read_times import assert_the_decode_rate_is_of_the_later_tokens, tokens_in_the_decode_rate
from tests.support.wire import call, called, result, said, tool, user

pytestmark = [pytest.mark.real, pytest.mark.model]

TASK = json.dumps({"name": "terminal", "arguments": {"command": "touch made.txt"}})
# Hermes sends no temperature, and Ollama then samples at 1.
STEADY = ("--max-turns", "4", "--temperature", "0")


def streamed(text, **fields):
    return {
        "model": "echo",
        "messages": [user(text)],
        "stream": True,
        "stream_options": {"include_usage": True},
        **fields,
    }


@pytest.mark.parametrize("server", ["llama", "ollama"])
def test_hermes_completes_a_tool_loop(request, hermes, server):
    # The second setting changes nothing on the server. It gets Hermes past its own check of this tiny context.
    hermes.configure({"default": "echo", "ollama_num_ctx": 65536})

    done = hermes.run(TASK, "--backend", request.getfixturevalue(server), *STEADY, "--total-timeout", "2m")

    assert done.returncode == 0, done.stderr
    assert len(cli_json("sessions", "--captures", hermes.captures)) == 1
    (served,) = cli_json("show", "last", "--captures", hermes.captures)["servers"]
    assert (served["server"], served["context_tokens"]) == {"llama": ("llama.cpp", 1024), "ollama": ("ollama", 512)}[
        server
    ]
    assert f"{served['context_tokens']:,} tokens, and Hermes believes that it has 65,536" in done.stderr
    first, *_, last = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    (call,) = first.tool_calls
    assert (call.name, last.outcome, last.finish_reason) == ("terminal", "ok", "stop")
    # The model sometimes misspells the command, and the record must then say that it failed.
    assert call.status == ("ok" if (hermes.work / "made.txt").exists() else "failed")
    # The template does drop Hermes' system prompt and tool list.
    assert kinds(first) == ["context_truncated"]
    assert not lost_caches(hermes.captures, "last")
    if server == "ollama":
        assert first.unknown["decode_tok_s"] == "the reply came in one burst"
    else:
        tokens, _ = tokens_in_the_decode_rate(hermes.captures, first)
        assert 0 < round(tokens) < first.completion_tokens == first.server_timings["predicted_n"]
        assert "held back" in first.estimated["decode_tok_s"]


def test_the_decode_rate_is_of_the_tokens_that_llama_server_counted(llama, serve):
    proxy = serve(url=llama)
    proxy.send(
        streamed("Tell a long story about a lighthouse.", max_tokens=200, ignore_eos=True, temperature=0.8, seed=1)
    )
    (exchange,) = proxy.exchanges()
    assert (exchange.completion_tokens, exchange.server_timings["predicted_n"], exchange.estimated) == (200, 200, {})
    assert_the_decode_rate_is_of_the_later_tokens(proxy.captures, exchange)


def test_ollamas_silent_cut_is_found_and_a_prompt_that_fits_is_not(ollama, serve):
    proxy = serve(url=ollama)
    for sentences in (50, 130):
        assert proxy.send(streamed("The tide came in and went out. " * sentences, max_tokens=4)).status == 200
    fitting, cut = proxy.exchanges(2)
    assert ("context_truncated" in kinds(fitting), "context_truncated" in kinds(cut)) == (False, True)


def test_the_limit_binds_on_ollama_which_ignores_the_newer_field(ollama, serve):
    proxy = serve("--max-tokens", "3", url=ollama)
    proxy.send(streamed("Tell a long story about a lighthouse.", max_completion_tokens=50, temperature=0))
    (exchange,) = proxy.exchanges()
    assert (exchange.completion_tokens, exchange.finish_reason) == (3, "length")


def test_a_hermes_session_is_replayed_on_both(hermes, llama, ollama):
    hermes.configure({"default": "echo"})
    assert hermes.run(TASK, "--backend", llama, *STEADY).returncode == 0
    backends = ("--backend", f"ollama={ollama}", "--backend", f"llama={llama}", "--repeats", "3")

    receipt = cli_json(
        "replay", "last", *backends, "--max-tokens", "64", "--temperature", "0", "--captures", hermes.captures
    )

    assert [(b["status"], b["turns"], b["failed"]) for b in receipt["backends"]] == [("ok", 6, 0)] * 2
    assert all(b["identity"]["version"] and b["agreement"]["tool"]["count"] for b in receipt["backends"])
    assert receipt["backends"][1]["cache_hits"]["count"]
    assert next(c for c in receipt["comparisons"] if c["metric"] == "duration_s")["low"]


def test_the_cap_stops_hermes_on_llama_server_and_a_reset_lets_it_go_on(hermes, llama):
    hermes.configure({"default": "echo"})
    failing = json.dumps({"name": "read_file", "arguments": {"path": "absent.txt"}})
    options = ("--backend", llama, *STEADY, "--max-errors", "0", "--session", "capped")

    done = hermes.run(failing, *options)

    assert done.returncode == 3, done.stderr
    assert "To go on, run: tachograph reset capped" in done.stdout + done.stderr.partition("\ntachograph: ")[0]
    first, refused = [exchange for exchange in stored(hermes.captures) if exchange.role == "main"]
    assert ([call.status for call in first.tool_calls], refused.stop.code) == (["failed"], "error_cap")
    assert cli_json("reset", "capped", "--captures", hermes.captures)["reset"]
    hermes.run(TASK, *options)
    assert [exchange.outcome for exchange in stored(hermes.captures) if exchange.role == "main"][2] == "ok"


def test_ollama_creates_a_model_under_run(offline, models, captures, tmp_path):
    (tmp_path / "Modelfile").write_text(f"FROM {models / 'q8.gguf'}\n")
    size = (models / "q8.gguf").stat().st_size
    assert size > 128 << 20
    create = [program("ollama", "bin", "ollama"), "create", "copy", "-f", tmp_path / "Modelfile"]
    with ollama_serving(tmp_path) as (url, env):
        done = cli("run", "--backend", url, "--captures", captures, "--", *create, env=env)
        listed = subprocess.run([create[0], "list"], env=env, capture_output=True, text=True, check=True).stdout

    # Status 4 says that the command succeeded, and asked for no inference.
    assert (done.returncode, "copy:latest" in listed) == (4, True), done.stderr
    with Store(captures) as store:
        uploads = [store.raw.load(entry.seq) for entry in store.raw.entries()]
    assert [(each.status, each.request_size) for each in uploads if each.request_size] == [(201, size)]


def test_a_request_that_llama_server_refuses_is_shrunk_to_its_cause(llama, serve, tmp_path):
    fine = {"note": {"type": "string", "description": "A few words about the tide. " * 20}}
    # Its converter of schemas to grammars knows no such type.
    tools = [*(tool(f"fine_{n}", fine) for n in range(12)), tool("odd", fine | {"when": {"type": "date"}})]
    history = [user("Find a book."), called(call()), result("shelf 4"), said("It is on shelf 4."), user("And now?")]
    proxy = serve(url=llama)
    assert proxy.send({"messages": history, "tools": tools, "max_tokens": 1}).status >= 400
    proxy.exchanges()

    found = cli_json("shrink", "last", "--turn", 1, "-o", tmp_path / "bug.sh", "--captures", proxy.captures)

    assert found["request"]["tools"] == [tool("odd", {"when": {"type": "date"}})]
    assert (len(found["request"]["messages"]), found["reproduced"]["count"]) == (1, 10)
    assert b"Unrecognized schema" in run_in_shell("sh", str(tmp_path / "bug.sh"))
