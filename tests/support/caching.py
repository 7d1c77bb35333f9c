"""A conversation with a backend whose cache and waits a test decides."""

from copy import deepcopy

from tests.support.command import cli_json
from tests.support.wire import ROLE, TOOLS, content, ending, request, said, system, usage, user

TOKENS_A_SECOND, DELAY_S = 1000, 0.05


class Talk:
    """Its first prompt has 4,000 tokens, and each turn adds 100."""

    def __init__(self, bench, session="s", *, counts=True, at=1e9):
        self.bench, self.session, self.counts, self.at = bench, session, counts, at
        self.body = request(system("Be exact. " * 200), user(f"Task of {session}"), tools=deepcopy(TOOLS))
        self.messages = self.body["messages"]
        self.size, self.kept = 4000, 0

    def turn(self, cached=None, *, ttft=None, adds=100, chunks=None, extra=None, answer=None, **fields):
        """Returns its `cache_lost`, if any. By default the prompt before is cached."""
        cached = self.kept if cached is None else cached
        ttft = ttft or DELAY_S + (self.size - cached) / TOKENS_A_SECOND
        words = [f"Step {len(self.messages)}", " is", " now", " done."]
        last = {"usage": usage(self.size, 4, cached if self.counts else None)} if extra is None else extra
        chunks = chunks or [ROLE, *map(content, words), ending(**last)]
        times = [ttft + 0.02 * max(0, index - 1) for index in range(len(chunks))]
        self.last = self.bench.put(self.body, chunks, self.session, times=times, started_at=self.at, **fields)
        self.at += times[-1] + 10
        if self.last.outcome == "ok":
            self.messages += [said("".join(words)) | (answer or {}), user(f"Go on, {len(self.messages)}")]
            self.size, self.kept = self.size + adds, self.size
        return next((one.to_json() for one in self.last.findings if one.kind == "cache_lost"), None)

    def warm(self, turns=3):
        assert [self.turn() for _ in range(turns)] == [None] * turns
        return self


def lost_caches(captures, session, *options):
    causes = cli_json("explain", session, *options, "--captures", captures)["causes"]
    return [cause for cause in causes if cause["kind"] == "cache_lost"]
