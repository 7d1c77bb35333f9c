"""Runs the commands of a guide, and checks what it shows of their output.

In a `console` block a command follows `$ `, and a line of `...` stands for lines that are left out. A command must
exit 0 unless `echo $?` follows it. All that was printed is kept in `transcript.txt`, to bring a guide up to date from.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.cases import ROOT
from tests.support.command import cli
from tests.support.folders import write

_COMMAND = re.compile(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)")
# What differs from run to run: times, rates and shares of time, dates, ids, and the rules that tables draw.
_VARYING = re.compile(
    r"[~<≥]?\d[\d.,]* ?(?:ms|s|tok/s)\b\??|\d+% of the time|\d{4}-\d\d-\d\d(?: \d\d:\d\d)?|\d\d:\d\d:\d\d"
    r"|@\[[\d.]+\]|\b[0-9a-f]{8,}\b|─+"
)


def _steady(text):
    return "".join(f"{' '.join(_VARYING.sub('#', line).split())}\n" for line in text.splitlines() if line.strip())


def shows(shown, printed):
    parts = re.split(r"(?m)^\.\.\.\n", _steady(shown))
    return bool(re.fullmatch(r"(?:.*\n)*?".join(map(re.escape, parts)), _steady(printed)))


@contextmanager
def _as_in_a_terminal():
    os.dup2(1, 2)
    sys.stdout.reconfigure(line_buffering=True)
    yield


class Guide:
    """`actual` maps each address that the guide names to the one that this test has for it."""

    def __init__(self, name, folder, files, actual):
        self.text = (ROOT / "docs" / "guides" / f"{name}.md").read_text()
        self.work, self._log = folder / "home" / "shop", folder / "transcript.txt"
        self.work.mkdir(parents=True)
        write(self.work, files)
        shutil.copy(Path(__file__).with_name("agent.py"), self.work)
        self.captures = self.work.parent / ".local" / "share" / "tachograph"
        self.env = {"HOME": str(self.work.parent), "XDG_DATA_HOME": str(self.captures.parent), "COLUMNS": "110"}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
        self.env["LC_ALL"] = "C.UTF-8"
        self._actual, self._status = actual | {"/home/you": str(self.work.parent)}, 0

    def blocks(self, language):
        return re.findall(rf"(?ms)^```{language}\n(.*?)^```", self.text)

    def steps(self):
        """Each command, with the output that is shown for it."""
        found = [step for block in self.blocks("console") for step in _COMMAND.findall(block)]
        assert found
        return [(self.localised(command.replace("\\\n", "")), shown) for command, shown in found]

    def localised(self, text):
        for named, actual in self._actual.items():
            text = text.replace(named, actual)
        return text

    def run(self, command):
        assert self._status == 0 or command == "echo $?", f"the command before {command!r} exited {self._status}"
        words = shlex.split(command)
        if words[0] == "tachograph":
            done = cli(*words[1:], env=self.env, cwd=self.work, under=_as_in_a_terminal)
        else:
            shell = ["sh", "-c", f"exec 2>&1; (exit {self._status}); {command}"]
            done = subprocess.run(shell, env=os.environ | self.env, cwd=self.work, capture_output=True, text=True)
        self._status = done.returncode
        return self.noted(command, done.stdout)

    def noted(self, command, printed):
        """Returns the output, with the guide's addresses."""
        for named, actual in self._actual.items():
            command, printed = command.replace(actual, named), printed.replace(actual, named)
        with self._log.open("a") as log:
            log.write(f"$ {command}\n{printed.rstrip()}\n")
        return printed

    def check(self, command, shown):
        printed = self.run(command)
        assert shows(shown, printed), f"$ {command}\n{printed}\nThe guide has:\n{shown}"

    def follow(self):
        for step in self.steps():
            self.check(*step)
        assert self._status == 0
