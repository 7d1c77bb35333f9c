"""What a run sends must suit the server."""

import pytest

from tests.support.able_model import refusing_max_tokens
from tests.support.backend import document
from tests.support.recordings import record_session

SWEEP = ("bench", "sweep", "--depth", "0", "--prompt", "50", "--output", "4", "--runs", "1")


def downloading(received):
    """As mlx-lm does with a name that it does not have."""
    return "model" in received.json and document({"error": "no such repository"}, 404)


@pytest.mark.parametrize(
    "run", [SWEEP, ("bench", "contract"), ("replay", "one", "--max-tokens", "9", "--repeats", "1")]
)
def test_a_run_works_where_max_tokens_is_refused(command, model, bench, run):
    record_session(bench, "one")
    backend = model(refusing_max_tokens)
    (found,) = command(*run, a=backend)["backends"]
    assert (found["failed"], found["warmup_failure"], found["turns"] > 0) == (0, None, True)
    assert sum(b'"max_tokens"' in sent.body for sent in backend.received) == 1


@pytest.mark.parametrize("run", [SWEEP, ("bench", "contract")])
def test_no_model_is_made_up_for_a_server_that_lists_none(command, model, run):
    (found,) = command(*run, a=model(downloading, models=()))["backends"]
    assert (found["failed"], found["warmup_failure"], found["turns"] > 0) == (0, None, True)
