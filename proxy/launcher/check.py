"""The shell command that says whether an agent did its task."""

import re
import subprocess
from collections.abc import Mapping

from captures.errors import BadInput
from captures.sessions.records import CheckResult, CheckState
from proxy.launcher.child import CANNOT_RUN, NOT_FOUND, Command, without_secrets
from proxy.launcher.unattended import Ended

_SHELL = "/bin/sh"
# A program on PATH. One with a path may be something that the agent is to write.
_FIRST_PROGRAM = re.compile(r"\s*([\w.+-]+)(?:\s(?!\s*\()|$)")


def check_command(check: str, environment: Mapping[str, str]) -> Command:
    return Command([_SHELL, "-c", check], without_secrets(environment))


def require_runnable(check: str) -> None:
    """Raises BadInput for a mistake that would otherwise show only after the agent's work. It runs none of it."""
    if not check.strip():
        raise BadInput("the check is empty; give a shell command that exits 0 when the task is done")
    parsed = subprocess.run([_SHELL, "-n", "-c", check], stdin=subprocess.DEVNULL, capture_output=True)
    if parsed.returncode:
        raise BadInput(f"the check is not a shell command: {parsed.stderr.decode(errors='replace').strip()}")
    if (first := _FIRST_PROGRAM.match(check)) and "||" not in check:
        found = subprocess.run([_SHELL, "-c", 'command -v "$1"', "sh", first[1]], capture_output=True)
        if found.returncode:
            raise BadInput(f"the check's program {first[1]!r} is not on PATH; install it, or give its path")


def result_of(ended: Ended) -> CheckResult:
    if ended.status is None:
        state = CheckState.TIMED_OUT
    elif ended.status in (CANNOT_RUN, NOT_FOUND):
        state = CheckState.NOT_STARTED
    else:
        state = CheckState.FAILED if ended.status else CheckState.PASSED
    return CheckResult(state.value, ended.status, ended.duration_s, ended.output)
