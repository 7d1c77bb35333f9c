"""The guides' commands work, and print what the guides show."""

import shlex
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.guides.server import SimulatedServer
from tests.guides.transcript import Guide, shows
from tests.support.cases import ROOT
from tests.support.ports import reserved_port
from tests.support.processes import eventually
from tests.support.programs import program
from tests.support.servers import running

PRICES = {"prices.txt": "40\n2\n"}
SUM_UP = ["ls", "cat prices.txt", "echo 42 > total.txt"]
MISREAD = ["ls", "cat price.txt", "echo 0 > total.txt"]


@pytest.fixture
def guide(tmp_path, backend):
    def opened(name, server, files=PRICES, more_addresses=None):
        backend.reply = server
        addresses = {"127.0.0.1:8080": backend.url.removeprefix("http://"), **(more_addresses or {})}
        return Guide(name, tmp_path, files, addresses)

    return opened


def test_only_the_clock_and_what_is_left_out_may_differ():
    shown = "4 turns in 5.1 s.\n...\nFix: this\n"
    assert shows(shown, "4 turns in 980 ms.\nmore\n\nFix: this\n")
    for other in ("5 turns in 5.1 s.\nFix: this\n", "4 turns in 5.1 s.\nFix: that\n", f"{shown}more\n"):
        assert not shows(shown, other)


def test_why_was_it_slow(guide):
    guide("slow", SimulatedServer(prompt_tok_s=1500, small=SUM_UP)).follow()


def test_why_did_it_fail(guide):
    log = "".join(f"compiled part {number}\n" for number in range(1, 9)) + "\x1b[31mlinker failed\x1b[0m\n"
    guide("failed", SimulatedServer(small=["ls", "cat build.log"]), {"build.log": log}).follow()


@pytest.mark.real
def test_which_model_should_i_use(guide):
    guide("which-model", SimulatedServer(small=MISREAD, big=SUM_UP)).follow()


@pytest.mark.real
def test_leave_it_on(guide, listen):
    proxy_port, prometheus_port = reserved_port(), reserved_port()
    addresses = {"127.0.0.1:8484": f"127.0.0.1:{proxy_port}", "127.0.0.1:9090": f"127.0.0.1:{prometheus_port}"}
    page = guide("leave-it-on", SimulatedServer(small=MISREAD), more_addresses=addresses)
    (config,) = page.blocks("yaml")
    (page.work / "prometheus.yml").write_text(page.localised(config))
    shutil.copy(ROOT / "deploy" / "prometheus" / "alerts.yml", page.work)
    programs = Path(program("prometheus", "usr", "bin"))
    page.env["PATH"] += f":{programs}"

    with ExitStack() as stack:
        for command, shown in page.steps():
            match shlex.split(command):
                case ["tachograph", "serve", *options]:
                    served = listen("serve", *options, folder=page.captures, port=proxy_port)
                    eventually(lambda: "/metrics" in served.log)  # noqa: B023
                    assert shows(shown, page.noted(command, served.log)), served.log
                case ["prometheus", *options]:
                    words = ["env", "-C", page.work, programs / "prometheus", *options]
                    stack.enter_context(running(words, prometheus_port, "/-/ready"))
                case ["promtool", *_]:
                    # The answer comes with the next scrape.
                    eventually(lambda: shows(shown, page.run(command)) or time.sleep(0.5), 60)  # noqa: B023
                case _:
                    page.check(command, shown)
