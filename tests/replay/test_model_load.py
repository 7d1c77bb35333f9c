"""The time in which a server loads its model, in what a run gives."""

import pytest

from tests.support.command import cli
from tests.support.model_servers import loading
from tests.support.wire import content, ending


def test_a_load_is_in_the_receipt_and_the_diff(replay, model, captures):
    backend = model(lambda _: [*loading(0.2), 0.05, content("a"), ending()])
    receipt = replay("one", "--repeats", "1", "--warmup", "0", a=backend)
    assert {round(row["load_s"], 1) for row in receipt["rows"]} == {0.2}
    assert receipt["backends"][0]["load_s"]["p50"] == pytest.approx(0.2, abs=0.01)
    sides = ("one", receipt["rows"][0]["session"], "--captures", captures)
    assert "model load 0.2" in " ".join(cli("diff", *sides, env={"COLUMNS": "200"}).stdout.split())
