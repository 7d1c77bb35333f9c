"""The time in which a server loads its model, in what a run gives."""

import pytest

from captures.output import text
from tests.support.command import cli
from tests.support.model_servers import loading
from tests.support.wire import content, ending


def test_a_load_is_in_the_receipt_and_the_diff(replay, model, captures):
    backend = model(lambda _: [*loading(0.2), 0.05, content("a"), ending()])
    receipt = replay("one", "--repeats", "1", "--warmup", "0", a=backend)
    (load_s,) = {round(row["load_s"], 3) for row in receipt["rows"]}
    assert 0.2 <= load_s < min(row["ttft_s"] for row in receipt["rows"])
    assert receipt["backends"][0]["load_s"]["p50"] == pytest.approx(load_s, abs=0.001)
    sides = ("one", receipt["rows"][0]["session"], "--captures", captures)
    assert f"model load {text.seconds(load_s)}" in " ".join(cli("diff", *sides, env={"COLUMNS": "200"}).stdout.split())
