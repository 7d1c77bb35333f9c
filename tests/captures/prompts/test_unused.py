"""Tools that were never called, what they cost, and the cause `large_prompt`."""

import pytest

from captures.output.serialise import to_json
from tachograph.views.privacy import Privacy
from tachograph.views.session import session_facts
from tests.captures.prompts.test_parts import words
from tests.support.command import cli
from tests.support.wire import (
    call,
    call_reply,
    called,
    completion,
    request,
    result,
    said,
    system,
    text_reply,
    usage,
    user,
)

HERMES = ("read_file", "write_file", "terminal", "web_search", "browser_click", "cronjob", "memory", "skill_view")


def offering(*names):
    """About 1,000 tokens each."""
    return [{"type": "function", "function": {"name": name, "description": words(972)}} for name in names]


def record(bench, names, used, *turns, opening="", **extra):
    """Each turn is its count, its cached tokens and its TTFT. The first calls `used`, and the results fill the rest."""
    history, made = [system(opening + words(1940)), user("Go")], []
    for number, (tokens, cached, ttft) in enumerate(turns):
        history += (
            [called(*made), *(result(words((tokens - turns[number - 1][0]) // len(made)), one["id"]) for one in made)]
            if made
            else []
        )
        made = [call(name, {}, f"{name}{number}") for name in used]
        counts = {"usage": tokens and usage(tokens, 3, cached), **extra}
        chunks = call_reply(*made, **counts) if made else text_reply(**counts)
        body, times = request(*history, tools=offering(*names)), [ttft] * len(chunks)
        bench.put(body, chunks, "s", times=times, started_at=1000 + 105 * number)
    return session_facts(bench.store, "s", Privacy())


def large(facts):
    return next((cause for cause in facts.causes if cause.kind == "large_prompt"), None)


def test_the_cache_saves_all_but_the_first_reading(bench):
    facts = record(bench, HERMES, ["terminal"], (10_000, 0, 100), (10_100, 10_000, 1), (10_200, 10_100, 1))
    unused, cause = facts.prompts.unused_tools, large(facts)
    assert {tool.name for tool in unused.tools} == set(HERMES) - {"terminal"}
    assert (unused.turns, unused.tokens, unused.seconds) == ([1], pytest.approx(7000, 0.01), pytest.approx(70, 0.01))
    assert (cause.turns, cause.seconds, cause.is_estimate) == ([1], pytest.approx(99.4, 0.01), True)
    assert "`hermes -t terminal`" in cause.fix and "turn 1 would wait ~30." in cause.fix
    # `show` reads less, and says the same.
    assert large(session_facts(bench.store, "s")) == cause


def test_a_long_system_prompt_is_not_blamed_on_one_unused_tool(bench):
    cause = large(record(bench, ["read", "write"], ["read"], (22_000, 0, 100), opening=words(18_000)))
    assert cause.fix.startswith("Shorten the system prompt")


def test_without_a_cache_each_turn_pays_and_the_cause_has_only_the_first(bench):
    facts = record(bench, HERMES, ["terminal"], (10_000, 0, 100), (10_100, 0, 101))
    assert (facts.prompts.unused_tools.turns, facts.prompts.unused_tools.seconds) == ([1, 2], pytest.approx(140, 0.01))
    assert large(facts).turns == [1]


def test_a_later_turn_with_no_cache_count_is_not_charged(bench):
    assert record(bench, HERMES, ["terminal"], (10_000, None, 100), (10_100, None, 1)).prompts.unused_tools.turns == [1]


def test_a_lost_cache_is_charged_with_no_cache_count(bench):
    facts = record(bench, HERMES, ["terminal"], (10_000, None, 100), (10_100, None, 1), (10_200, None, 102))
    assert (facts.prompts.unused_tools.turns, facts.prompts.unused_tools.seconds) == ([1, 3], pytest.approx(140, 0.01))


def test_tools_that_the_backend_ignored_are_not_called_unused(bench):
    facts = record(bench, HERMES, [], (1960, 0, 20))
    assert (facts.prompts.last.tokens_of("tool"), facts.prompts.last.tokens) == (0, 1960)
    assert (facts.prompts.unused_tools, [cause.kind for cause in facts.causes]) == (None, ["tools_ignored"])


def test_prefill_that_slows_with_depth_is_measured_from_two_readings(bench):
    def took(tokens):
        return tokens / 500 + (tokens / 1000) ** 2

    facts = record(
        bench, HERMES, ["terminal"], (10_000, 0, took(10_000)), (11_000, 10_000, took(11_000) - took(10_000))
    )
    unused = facts.prompts.unused_tools
    assert unused.knows_depth
    assert unused.first_ttft_s - unused.saved_s == pytest.approx(took(10_000 - unused.saved_tokens))


@pytest.mark.parametrize(("second_s", "power"), [(8.7, 2), (30, 1)], ids=["on a processor", "behind a queue"])
def test_prefill_slows_at_most_with_the_square_of_the_length(bench, second_s, power):
    unused = record(bench, HERMES, ["terminal"], (16_700, 0, 39), (18_400, 16_700, second_s)).prompts.unused_tools
    left = 1 - unused.saved_tokens / 16_700
    assert unused.first_ttft_s - unused.saved_s == pytest.approx(39 * left**power)


def test_a_load_in_the_first_wait_is_not_put_on_the_prompt(bench):
    facts = record(bench, HERMES, ["terminal"], (10_000, 0, 100), (11_000, 10_000, 0.1))
    assert (facts.prompts.unused_tools.seconds, large(facts)) == (pytest.approx(0.7, 0.01), None)


def test_the_servers_own_time_comes_before_the_wait(bench):
    facts = record(bench, HERMES, [], (10_000, 0, 100), timings={"prompt_ms": 50_000})
    assert large(facts).seconds == pytest.approx(49.7, 0.01)


def test_the_cost_is_unknown_where_no_prefill_was_measured(bench):
    body = request(user("Go"), tools=offering(*HERMES), stream=False)
    bench.put(body, [completion(said("Done."), usage=usage(8000, 900, 0))], "s", times=[100])
    facts = session_facts(bench.store, "s", Privacy())
    assert (facts.prompts.unused_tools.seconds, large(facts)) == (None, None)
    assert "in time is not known" in cli("explain", "--captures", bench.folder).stdout


def test_a_long_wait_with_no_count_is_still_explained(bench):
    facts = record(bench, HERMES, [], (None, None, 100))
    assert (large(facts).seconds, facts.prompts.unused_tools.seconds) == (pytest.approx(99.4, 0.01), None)


@pytest.mark.parametrize("turn", [(10_000, 0, 1.5), (10_000, 9990, 30)], ids=["fast", "cached"])
def test_no_cause_where_the_fixed_prompt_cost_little(bench, turn):
    assert large(record(bench, HERMES, [], turn)) is None


def test_no_cause_where_the_persons_own_text_is_the_prompt(bench):
    bench.put(request(user(words(20_000))), text_reply(usage=usage(20_200, 2, 0)), "s", times=[100, 100, 101])
    assert large(session_facts(bench.store, "s")) is None


@pytest.mark.parametrize(
    ("used", "advice", "saved"),
    [
        (["read_file", "web_search"], "`hermes -t file,web`.", 5000),
        (["browser_click"], "`hermes -t browser`.", 6000),
        (["memory", "mcp__notes__add"], "`hermes -t memory`, and add to that list the MCP servers", 7000),
        ([], "`hermes -t file,terminal`, or with the toolsets that the task needs.", 5000),
    ],
)
def test_hermes_is_told_the_toolsets_of_what_it_called(bench, used, advice, saved):
    unused = record(bench, [*HERMES, "mcp__notes__add"], used, (11_000, 0, 100)).prompts.unused_tools
    assert (advice in unused.advice, unused.saved_tokens) == (True, pytest.approx(saved, 0.01))


def test_another_agent_is_told_what_is_true_of_any(bench):
    fix = large(record(bench, ["read_file", "terminal", "a b;c", "d"], ["terminal", "a b;c"], (6000, 0, 100))).fix
    assert "hermes" not in fix.lower() and "`--only-tools 'a b;c,terminal'`" in fix


def test_with_every_tool_called_there_is_no_list(bench):
    facts = record(bench, ["a", "b"], ["a", "b"], (4000, 0, 100))
    assert (to_json(facts, full=True)["prompts"]["unused_tools"], "Shorten" in large(facts).fix) == (None, True)
