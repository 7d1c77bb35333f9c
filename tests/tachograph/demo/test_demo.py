from pathlib import Path

import pytest

import tachograph
from tests.support.command import cli


@pytest.mark.long
def test_the_demo_says_that_it_is_simulated(captures):
    done = cli("demo", "--captures", captures)
    assert (done.returncode, "SIMULATED" in done.stderr, "Where the time went" in done.stdout) == (0, True, True)
    assert "Use sim-careful" in done.stdout
    assert "<h1>Finished, with 1 error</h1>" in Path(done.stdout.split()[-1]).read_text()
    with tachograph.open(captures) as recorded:
        assert recorded.session("last").findings == dict.fromkeys(
            ("schema_violation", "tool_error", "prefix_changed", "cache_lost"), 1
        )
    assert "(history_changed)" in done.stdout
    assert "now: Known files: notes/rain.csv\\nYou answer" in done.stdout
