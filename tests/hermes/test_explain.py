import pytest

from tests.support.backend import document
from tests.support.command import cli_json
from tests.support.hermes import USAGE, scripted
from tests.support.wire import call, call_reply

pytestmark = pytest.mark.real


def test_a_slow_command_and_a_refusal_are_explained_with_hermes_own_setting(hermes, backend):
    refusal = document({"error": {"message": "max_tokens=65536 cannot be greater than max_model_len=64000"}}, 422)
    slow = call_reply(call("terminal", {"command": "sleep 4"}, "call_1"), usage=USAGE)
    backend.reply = scripted(slow, refusal)

    done = hermes.run("Build it", "--backend", backend.url)

    ended, tool = cli_json("explain", "--captures", hermes.captures)["causes"]
    assert (ended["kind"], ended["ended_run"], tool["kind"]) == ("backend_error", True, "slow_tool")
    assert "model.max_tokens in Hermes' config.yaml" in ended["fix"]
    assert "terminal `sleep 4`" in tool["message"]
    assert done.stderr.index(ended["message"]) < done.stderr.index(tool["message"]) < done.stderr.index("2 turns")
