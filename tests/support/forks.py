"""Records an agent with snapshots, and forks it."""

import json

from tests.support.command import cli
from tests.support.trials import Trials, models
from tests.support.wire import CHAT


class Forks(Trials):
    """`backend` is the recorded one, and `other` the one to go on with."""

    def __init__(self, folder, captures, backend, other, *options):
        super().__init__(folder, captures, backend, *options)
        self.other = other

    def record(self, steps, *options, command=None):
        self.backend.reply = models(small=steps)
        own = ("--backend", self.backend.url, "--model", "small", "--captures", self.captures, *options)
        cli("run", "--snapshots", *own, "--", *command or self.agent, cwd=self.work, env=self.env, status=0)
        self.recorded = requests_to(self.backend)

    def fork(self, *options, steps=(), command=None, **more):
        self.other.reply = models(big=steps)
        own = ("--backend", f"big={self.other.url}", "--captures", self.captures, "--warmup", 0, "--repeats", 1)
        more = {"status": 0, "cwd": self.work, "env": self.env} | more
        return cli("fork", *own, *self.options, *options, "--", *command or self.agent, **more)

    def receipt(self, *options, **more):
        return json.loads(self.fork("--json", *options, **more).stdout)


def counts(backends):
    return [(one["name"], one["passed"], one["tries"]) for one in backends]


def requests_to(backend):
    """The messages of each request with tools since the last call."""
    sent = [received.json for received in backend.received if received.path == CHAT]
    backend.received.clear()
    return [body["messages"] for body in sent if body.get("tools")]
