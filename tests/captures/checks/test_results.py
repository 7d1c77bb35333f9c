import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from captures.checks.results import may_have_failed, read_result

FAILED = [
    {"output": "no", "exit_code": 3, "error": None},
    {"output": "", "exit_code": -1, "error": "timed out"},
    {"output": "", "exit_code": 6, "error": None, "exit_code_meaning": "Host not found"},
    {"status": "error", "exit_code": 1, "error": "Traceback (most recent call last):\nKeyError"},
    {"content": "", "error": "File not found: x"},
    {"error": {"code": 5, "message": "denied"}},
    {"success": False},
    {"isError": True, "content": []},
    {"results": [{"error": "404"}, {"error": "403"}]},
    "Tool 'x' does not exist. Available tools: a, b",
    "[hermes-agent: a note]\nError: Invalid JSON arguments. Expecting value",
    "Error executing tool 'x': boom",
    "Error: no such city",
    'Error: ValueError("x")\n Try again.',
    "Traceback (most recent call last):\n  File\nKeyError",
    {"status": "ERROR"},
    {"exit_code": "1"},
]
GOOD = [
    {"output": "error: none found", "exit_code": 0, "error": None},
    {"output": "", "exit_code": 1, "error": None, "exit_code_meaning": "No matches found (not an error)"},
    {"content": '{"error": "in the file"}', "error": ""},
    {"errors": [], "error_count": 0, "error": False},
    {"estimate": 4.1, "error": 0.2},
    {"results": [{"error": "404"}, {"content": "a page", "error": None}]},
    {"results": []},
    {"error": "none"},
    [{"error": "a row of a table"}],
]
DOUBTFUL = [
    "The log says: Tool 'x' does not exist.",
    "Error: first line of a log\nsecond line",
    "Exit code 1\nno output",
    "MCP error -32602: x",
    '{"exit_code": 3}\n[a hint]',
    '[{"type": "text", "text": "Error: x"}]',
]
PLAIN = ["Error handling is covered in chapter 4.", ""]
WRAPPINGS = {
    "bare": "{}",
    "untrusted": '<untrusted_tool_result source="web">\nA notice.\n\n{}\n</untrusted_tool_result>',
    "warned": "{}\n\n[Tool loop warning: again]",
    "both": "<untrusted_tool_result>\nA notice.\n\n{}\n\n[Tool loop warning: again]\n</untrusted_tool_result>",
}


@pytest.mark.parametrize("wrapping", WRAPPINGS.values(), ids=WRAPPINGS)
def test_results_are_judged_by_value(wrapping):
    def verdict(value):
        result = read_result(text := wrapping.format(value if isinstance(value, str) else json.dumps(value)))
        assert may_have_failed(text) == (result.verdict == "failed")
        return result.verdict

    assert [value for value in FAILED if verdict(value) != "failed"] == []
    assert [value for value in GOOD if verdict(value) != "ok"] == []
    assert (set(map(verdict, DOUBTFUL)), set(map(verdict, PLAIN))) == ({"doubtful"}, {"plain"})


def test_a_preview_is_unknown():
    assert read_result('<persisted-output>\n{"output": "a", "exit_co').verdict == "unknown"


KEYS = st.sampled_from(["error", "exit_code", "status", "results", "success", "message", "output", "exit_code_meaning"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES), st.sampled_from(list(WRAPPINGS.values())))
def test_any_result_gets_a_verdict_that_wrapping_does_not_change(value, wrapping):
    result = read_result(wrapping.format(json.dumps(value)))
    assert result == read_result(json.dumps(value))
    assert len(result.detail.encode()) <= 800
    assert may_have_failed(wrapping.format(json.dumps(value))) == (result.verdict == "failed")
