"""A conversation that is put into a bench turn by turn, on a clock of its own."""

import json
import time

from captures.exchange import Ending
from captures.recording import record
from captures.sessions.records import Launch
from tests.support.bench import exchange_of
from tests.support.wire import (
    ROLE,
    call,
    call_reply,
    called,
    content,
    ending,
    event,
    request,
    result,
    said,
    system,
    tool,
    usage,
    user,
)

START = time.time() - 86_400
TOOLS = [tool(name) for name in ("terminal", "read_file", "delegate_task", "clarify")]
HERMES = "You are Hermes Agent, in a test."
SERVERS = {
    "ollama": {"system_fingerprint": "fp_ollama"},
    "llama.cpp": {"system_fingerprint": "b9000-abc"},
    "vllm": {"system_fingerprint": "vllm-0.30"},
    None: {},
}


class Talk:
    def __init__(self, bench, session="s", server=None, prompt="Be brief.", task="Do the work", at=0, **fields):
        self.bench, self.session, self.marks, self.at = bench, session, SERVERS[server], at
        self.messages, self.fields = [system(prompt), user(task)], {"tools": TOOLS, **fields}
        self.prompt_tokens, self.calls_made = 500, 0

    def send(self, chunks, times, **fields):
        """The history stays as it is, so the next request is a retry."""
        body = request(*self.messages, **self.fields)
        exchange = self.bench.put(body, chunks, self.session, times=times, started_at=START + self.at, **fields)
        self.at += fields.get("duration") or times[-1]
        return exchange

    def turn(self, *calls, wait=0.3, think=0, write=0.5, pause=0.1, text=None, thoughts=20, end=None, **fields):
        """Each call is a name, its arguments and perhaps its result. Without any, the reply is an answer."""
        made = [call(one[0], one[1], f"{self.session}{id(self)}-{self.calls_made + n}") for n, one in enumerate(calls)]
        text, thoughts = text or f"Step {len(self.messages)}.", thoughts if think else 0
        reasoning = [event({"reasoning_content": f" t{n}"}) for n in range(thoughts)]
        words = [content(text), *(content(f" w{n}") for n in range(19))]
        last = {"usage": usage(self.prompt_tokens, thoughts + 20), **self.marks, **(end or {})}
        tail = call_reply(*made, **last)[1:] if made else [ending(**last)]
        times = [wait + think * n / thoughts for n in range(thoughts)]
        times += [wait + think + write * n / 19 for n in range(20)] + [wait + think + write] * len(tail)
        exchange = self.send([*reasoning, *words, *tail], times, **fields)
        self.messages.append((called(*made) if made else said("")) | {"content": exchange.content})
        for one, sent in zip(calls, made, strict=True):
            self.messages.append(result(one[2] if one[2:] else {"output": sent["id"], "exit_code": 0}, sent["id"]))
        self.at, self.prompt_tokens, self.calls_made = (
            self.at + pause,
            self.prompt_tokens + 120,
            self.calls_made + len(made),
        )
        return self

    def runs(self, command, **how):
        return self.turn(("terminal", {"command": command}), **how)

    def says(self, words, after=0):
        self.messages.append(user(words))
        self.at += after
        return self

    def refused(self, status, error, took=0.1, **fields):
        body = json.dumps(error if isinstance(error, dict) else {"error": {"message": error}}).encode()
        self.send([body], [took], status=status, **fields)
        return self

    def leaves(self, after):
        self.send([ROLE], [0.01], duration=after, ending=Ending.CLIENT_LEFT)
        return self

    def exits(self, status=0, files=(), after=0.1, **more):
        with self.bench.store.db.writing():
            launch = Launch(START, START + self.at + after, status, list(files), **more)
            self.bench.store.catalog.add_launch(self.bench.store.catalog.resolve(self.session), launch)
        return self

    def lookup(self, path, document):
        body = json.dumps(document).encode()
        exchange = exchange_of(
            b"", [body], method="GET", path=path, named_session=self.session, started_at=START + self.at
        )
        record(self.bench.store, exchange)
        self.at += 0.02
        return self

    def has_slots(self, slots, context=8192):
        return self.lookup("/props", {"total_slots": slots, "default_generation_settings": {"n_ctx": context}})

    @property
    def causes(self):
        return self.bench.overview(self.session).causes

    @property
    def told(self):
        """Each cause's kind, turns and seconds."""
        return [(one.kind, one.turns, one.seconds and round(one.seconds, 1)) for one in self.causes]
