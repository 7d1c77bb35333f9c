"""Whether a tool's result reports failure. Judged by value: the word "error" in a file is no error."""

import re
from enum import StrEnum
from itertools import chain
from typing import Any, NamedTuple

from captures import jsonio
from captures.agents import AGENTS, same_result, unwrap


class Verdict(StrEnum):
    OK = "ok"
    # Text in no known form. Nothing in it speaks of failure, but it is no evidence that the call ran.
    PLAIN = "plain"
    # Text in no known form that may well report a failure.
    DOUBTFUL = "doubtful"
    # A shell's output with no exit code, and no error message either.
    NO_STATUS = "no_status"
    FAILED = "failed"
    # The call ran, and its result is not there to be read.
    UNKNOWN = "unknown"
    NOT_RUN = "not_run"


class Result(NamedTuple):
    verdict: Verdict
    detail: str = ""


# How frameworks at large begin the text that stands in place of a tool's output.
_COMMON_FAILURES = (
    r"Error executing tool\b",
    r"Traceback \(most recent call last\):",
    r"Error: \w+(?:Error|Exception)\(",
    # Only as the one line of a result. A log has more lines.
    r"Error: [^\n]*\Z",
)
_FAILED = re.compile("|".join(chain(_COMMON_FAILURES, *(agent.failed for agent in AGENTS))))
_ACKNOWLEDGED = r"(?i:ok|done|success)[.!]?\Z"
_WORKED = re.compile("|".join(chain([_ACKNOWLEDGED], *(agent.worked for agent in AGENTS))))
# Words that a failure often has, and good output sometimes. They make no error, and take away the benefit of the doubt.
# In lower case, since ignoring case takes three times as long. Looking ahead for a first letter halves that.
_DOUBT = re.compile(
    r"(?=[acdefimnrstuw])(?:"
    r"\b(?:not (?:found|allowed|permitted|available|supported|valid)|no such|does(?: not|n't) exist|can(?:not|'t)"
    r"|(?:could|did)(?: not|n't)|unable to|fail(?:s|ed|ure)|invalid|denied|refused|rejected|forbidden|timed out|sorry"
    r"|went wrong|unknown (?:tool|function)|unavailable|is required|missing|try again|fatal|an error)\b"
    r"|(?:error|exception)['\"]?[:\]>]|\berror -?\d|\bexit(?:ed with)?[ _](?:code|status)\W{1,4}[1-9])"
)
_DOUBT_CHARS = 300
# A shell prints all kinds of words, so there only the forms of programs' error messages raise a doubt.
_SHELL_DOUBT = re.compile(
    r"(?m): (?:command not found|not found$|No such file or directory|Permission denied|syntax error|(?:fatal )?error:)"
    r"|^(?:(?i:error|fatal|panic)(?:\[\w{1,9}\])?:|[\w.]{1,60}(?:Error|Exception):|Traceback \(|FAIL(?:ED)?\b)"
    r"|^(?:npm (?:ERR!|error)|make(?:\[\d+\])?: \*\*\*|Segmentation fault|Killed$|curl: \(\d)"
    r"|\b[1-9]\d{0,5} (?:failed|failing)\b|\b(?i:exit(?:ed with)? (?:code|status)):? [1-9]"
)
_SHELL_CHARS = 1000
_WITHOUT_STATUS = frozenset(name for agent in AGENTS for name in agent.tools_without_status)
_NOT_RUN = re.compile("|".join(pattern for agent in AGENTS for pattern in agent.not_run))
_PREVIEW = re.compile("|".join(pattern for agent in AGENTS for pattern in agent.previews))
_PLACEHOLDER = re.compile("|".join(pattern for agent in AGENTS for pattern in agent.placeholders))
_FAILED_STATES = ("error", "failed", "failure", "timeout", "timed_out", "blocked")
_EXIT_KEYS = ("exit_code", "returncode", "exitCode")


def is_placeholder(content: str) -> bool:
    """Whether the agent wrote this because it has lost the result."""
    return bool(_PLACEHOLDER.match(content))


def read_result(content: str, *, is_error: bool | None = None, tool: str = "") -> Result:
    """`is_error` is the client's own word on whether the call failed, if it gave one."""
    result = _by_value(text := unwrap(content), tool)
    if is_error and result.verdict not in (Verdict.FAILED, Verdict.NOT_RUN):
        return Result(Verdict.FAILED, jsonio.shorten(text) or "the result is marked as an error")
    return Result(Verdict.OK) if is_error is False and result.verdict is Verdict.PLAIN else result


def may_have_failed(content: str) -> bool:
    """A quicker look, which is true of every text that `read_result` takes for a failure, or that stands for one."""
    text = unwrap(content)
    if same_result(text) or _FAILED.match(text):
        return True
    return text.startswith("{") and _by_value(text, "").verdict is Verdict.FAILED


def _by_value(text: str, tool: str) -> Result:
    if _PREVIEW.match(text):
        return Result(Verdict.UNKNOWN, "the agent kept only a preview of the result")
    if _NOT_RUN.match(text):
        return Result(Verdict.NOT_RUN, "the agent did not run it")
    if _FAILED.match(text):
        return Result(Verdict.FAILED, jsonio.shorten(text.partition(" Available tools:")[0]))
    if _WORKED.match(text):
        return Result(Verdict.OK)
    try:
        value = _leading_json(text) if text.startswith(("{", "[")) else None
    except jsonio.TooComplex as error:
        return Result(Verdict.UNKNOWN, f"the result was not read: {error}")
    if isinstance(value, dict) and (failure := _failure(value)) is not None:
        return Result(Verdict.FAILED, jsonio.shorten(failure))
    if tool in _WITHOUT_STATUS and _exit_code(jsonio.as_dict(value)) is None:
        ends = text if len(text) <= 2 * _SHELL_CHARS else f"{text[:_SHELL_CHARS]}\n{text[-_SHELL_CHARS:]}"
        if sign := _SHELL_DOUBT.search(ends):
            line = ends[ends.rfind("\n", 0, sign.start()) + 1 :].partition("\n")[0]
            return Result(Verdict.DOUBTFUL, f"the result has no exit code, and says: {jsonio.shorten(line)}")
        return Result(Verdict.NO_STATUS, "the result has no exit code")
    if _DOUBT.search((text if value is None else _remark(value))[:_DOUBT_CHARS].lower()):
        return Result(Verdict.DOUBTFUL, f"the result may report a failure: {jsonio.shorten(text)}")
    return Result(Verdict.PLAIN, "plain text, which does not say if it worked") if value is None else Result(Verdict.OK)


def _leading_json(text: str) -> Any:
    # Agents append hints after a blank line.
    for candidate in (text, text.partition("\n\n")[0]):
        jsonio.check_structure(candidate)
        try:
            return jsonio.loads(candidate)
        except ValueError:
            continue
    return None


def _remark(parsed: Any) -> str:
    """The sentence of an object that holds nothing else to judge it by, such as an MCP tool's one text part."""
    result = jsonio.as_dict(parsed[0] if isinstance(parsed, list) and len(parsed) == 1 else parsed)
    if not result.keys() <= {"message", "detail", "reason", "result", "code", "type", "text"}:
        return ""
    return " ".join(value[:_DOUBT_CHARS] for value in result.values() if isinstance(value, str))


def _exit_code(result: dict[str, Any]) -> Any:
    codes = chain((result.get(key) for key in _EXIT_KEYS), (agent.exit_code(result) for agent in AGENTS))
    return next((code for code in codes if code is not None), None)


def _failure(result: dict[str, Any]) -> str | None:
    if error := _error_of(result):
        return None if result.get("success") is True else error
    code = _exit_code(result)
    code = int(code) if isinstance(code, str) and re.fullmatch(r"-?[0-9]{1,9}", code) else code
    if isinstance(code, int) and not isinstance(code, bool) and code != 0:
        if any(agent.accepts_exit_code(result, code) for agent in AGENTS):
            return None
        output = _last_line(jsonio.as_text(result.get("output") or result.get("stderr")))
        return f"exit code {code}: {output}" if output else f"exit code {code}"
    message = jsonio.as_text(result.get("message"))
    if result.get("success") is False or result.get("ok") is False:
        return message or "the result says that it did not succeed"
    if result.get("isError") is True or result.get("is_error") is True:
        return message or "the result is marked as an error"
    if jsonio.as_text(result.get("status")).lower() in _FAILED_STATES:
        return message or f"status {result['status']}"
    errors = [_error_of(jsonio.as_dict(item)) for item in jsonio.as_list(result.get("results"))]
    return errors[0] if errors and all(errors) else None


def _error_of(result: dict[str, Any]) -> str:
    error = result.get("error")
    if isinstance(error, dict) and error:
        return jsonio.as_text(error.get("message")) or "the result holds an error"
    if isinstance(error, str) and error.lower() not in ("none", "null"):
        return _last_line(error) if "Traceback" in error else error.strip()
    # A number under this key is a measurement.
    return "the result holds an error" if error is True or (isinstance(error, list) and error) else ""


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
