"""Whether a try passed. One that says nothing of the model is left undecided."""

from captures.exchange import Stop
from captures.output.text import last_line, listed
from captures.sessions.records import CheckState, FileState
from replay.kinds.trial.plan import Task, Try

TIMEOUT = "timeout"
NO_TRAFFIC, NO_ANSWER, PAUSED, CHECK_NOT_STARTED = "no_traffic", "no_answer", "paused", "check_not_started"
UNDECIDED: dict[str | None, str] = {
    NO_TRAFFIC: "no request reached the proxy. The command must take its URL from OPENAI_BASE_URL or {url}",
    NO_ANSWER: "the backend refused every request",
    PAUSED: "their time ran out after a pause for the GPU to cool",
    CHECK_NOT_STARTED: "the check could not be started",
}


def decide(result: Try, task: Task, stop: Stop | None, *, was_paused: bool) -> None:
    facts = result.facts
    status, check, said = facts["exit_status"], facts["check"], last_line(facts["output"])
    missing = [f"{file.path}: {file.state}" for file in facts["expected_files"] if file.state != FileState.PRESENT]
    if was_paused and stop and (stop.code == TIMEOUT or "--max-wall-time" in stop.reason):
        result.mode, result.detail = PAUSED, "its time ran out after a pause for the GPU to cool"
    elif not result.requests:
        ending = "was ended at its deadline" if status is None else f"ended with status {status}"
        result.mode, result.detail = NO_TRAFFIC, listed([f"the command {ending}, and asked no model", said], ": ")
    elif stop:
        result.decide(stop.code, "; ".join([stop.reason, *missing]))
    elif all(row.outcome == "backend_error" for row in result.requests):
        result.mode, result.detail = NO_ANSWER, f"the backend refused every request: {result.requests[0].error}"
    elif missing:
        result.decide("missing_file", "; ".join(missing))
    elif check and check.state == CheckState.NOT_STARTED:
        result.mode, result.detail = CHECK_NOT_STARTED, str(check)
    elif check and check.state != CheckState.PASSED:
        result.decide("check_timeout" if check.state == CheckState.TIMED_OUT else "check_failed", str(check))
    elif status and not (check or task.expect_files):
        result.decide("exit_status", listed([f"the command ended with status {status}", said], ": "))
    else:
        result.decide()
