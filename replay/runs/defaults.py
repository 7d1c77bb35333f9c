"""The defaults and names of runs, apart from the plan so that `--help` need not import pydantic."""

from proxy.settings import Cuts

# Nobody watches a replay, so every wait ends. First tokens of over three minutes have been seen on real machines.
CUTS = Cuts(connect_timeout=10, first_token_timeout=300, stall_timeout=300, total_timeout=900)
# Fewer sessions than this are repeated, so that there is a spread to judge by.
LEAST_UNITS = 3
# Short sessions are repeated until each backend has had this many turns, since a rate of faults needs them.
LEAST_TURNS, MOST_REPEATS = 48, 6
TRIES, IN_A_ROW = 5, 3
TRY_TIMEOUT_S, CHECK_TIMEOUT_S = 1800.0, 600.0
MARGIN_PERCENT = 5.0
BACKEND_NAME = r"[A-Za-z0-9][\w.-]{0,39}"
# The values that score 0 and 100 in a ranking with fixed anchors: seconds, tok/s and °C.
FIXED_ANCHORS = {"ttft": (30.0, 0.0), "throughput": (0.0, 100.0), "thermal": (95.0, 40.0)}
