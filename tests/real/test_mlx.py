"""The real mlx-lm, on the processor. That is very slow, so it gets one short request."""

import os

import pytest

from tests.support.command import cli_json
from tests.support.offline import DEAD_END
from tests.support.ports import reserved_port
from tests.support.processes import stored
from tests.support.programs import program
from tests.support.servers import running

pytestmark = [pytest.mark.real, pytest.mark.model]


@pytest.fixture
def mlx(offline, tmp_path):
    """It serves a model from the hub's cache. It lists none whose weights are in one file, so its list is empty."""
    cached = tmp_path / "hub" / "models--local--smol"
    for folder in ("refs", "snapshots"):
        (cached / folder).mkdir(parents=True)
    (cached / "refs" / "main").write_text("0" * 40)
    (cached / "snapshots" / ("0" * 40)).symlink_to(program("smol"))
    env = os.environ | DEAD_END | {"HOME": str(tmp_path), "HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1"}
    port = reserved_port()
    command = [program("mlx", "bin", "mlx_lm.server"), "--model", "local/smol", "--host", "127.0.0.1"]
    with running([*command, "--port", str(port)], port, "/health", env):
        yield f"http://127.0.0.1:{port}"


def test_a_request_of_ours_is_answered_though_no_model_is_listed(mlx, captures, tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"system": "Hi", "prompt": "Hi", "answer": "Hello"}\n')
    options = ("--backend", mlx, "--max-tokens", "2", "--warmup", "0", "--captures", captures)
    receipt = cli_json("bench", "tasks", tmp_path / "cases.jsonl", *options)
    (found,), (row,) = receipt["backends"], receipt["rows"]
    assert (found["identity"]["models"], found["model"]) == ([], None)
    assert (row["outcome"], row["completion_tokens"]) == ("ok", 2)
    (exchange,) = stored(captures)
    assert exchange.cached_tokens == 0
    assert [one["server"] for one in cli_json("show", exchange.session, "--captures", captures)["servers"]] == [
        "mlx-lm"
    ]
