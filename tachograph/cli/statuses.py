"""The exit statuses that scripts rely on. docs/commands.md lists them."""

from captures.sessions.records import UNMET_STATUS

# One status for all three, so that CI can tell a broken limit from a broken run.
STOPPED_BY_GUARD = LIMIT_BROKEN = GATE_FAILED = 3
NO_TRAFFIC = 4
MISSING_FILE = CHECK_FAILED = UNMET_STATUS
INTERRUPTED = 130
