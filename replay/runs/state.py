"""A stored run with its details typed: its plan, where it ran, and what it has learnt of its backends."""

import os
import platform
import re
import shlex
import time
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Self

from captures.exchange import new_id
from captures.output.serialise import IF_SET, NEVER, to_json
from captures.output.sharing import Safe
from captures.store import Store
from captures.store.derived import ANALYSER_VERSION
from captures.store.runs import RUN_PREFIX, Run
from replay.runs.plan import Plan
from replay.runs.readiness import Readiness


@dataclass(frozen=True, slots=True)
class Host:
    system: Safe
    machine: Safe
    cpus: int | None
    memory_bytes: int
    gpus: list[Safe] = field(default_factory=list, metadata=IF_SET)
    # Who timed the first reads of each reply: "kernel", or "proxy" on a system whose kernel cannot.
    timed_by: Safe | None = field(default=None, metadata=IF_SET)


@dataclass(frozen=True, slots=True)
class Versions:
    tachograph: Safe
    analyser: int
    python: Safe
    aiohttp: Safe


@dataclass(kw_only=True)
class RunState:
    """The names of the fields after `plan` are part of the store's format. A kind may add more."""

    # Its id, kind, times and writer.
    head: Run = field(metadata=NEVER)
    plan: Plan = field(metadata=NEVER)
    command: str
    host: Host
    versions: Versions
    readiness: dict[str, Readiness] = field(default_factory=dict)
    # For a listing, which loads no plan. The oldest replays have neither.
    sources: int | None = field(default=None, metadata=IF_SET)
    planned: int | None = field(default=None, metadata=IF_SET)
    # Why it waits for the GPU to cool.
    paused: str | None = field(default=None, metadata=IF_SET)
    # A receipt may come from anyone, so no key from the environment goes to these of the plan's addresses.
    addresses_from_receipt: list[str] = field(default_factory=list, metadata=IF_SET)
    # The gates that it was started with, so that every later output gives the same advice.
    fail_if: list[str] = field(default_factory=list, metadata=IF_SET)

    @classmethod
    def start(cls, store: Store, kind: str, plan: Plan, command: list[str]) -> Self:
        """Makes a new run. It has no host name, user name or URL's password, as a receipt is made to be published."""
        import psutil

        from proxy.relay.tap import kernel_stamps_reads

        memory, timed_by = psutil.virtual_memory().total, "kernel" if kernel_stamps_reads() else "proxy"
        return cls(
            head=Run(RUN_PREFIX + new_id()[:8], kind, time.time(), None, None, {}),
            plan=plan,
            command=shlex.join(re.sub(r"(?<=://)[^/\s]*@", "", word) for word in command),
            host=Host(platform.platform(), platform.machine(), os.cpu_count(), memory, timed_by=timed_by),
            versions=Versions(version("tachograph"), ANALYSER_VERSION, platform.python_version(), version("aiohttp")),
            sources=len(plan.source_names),
            planned=plan.size * len(plan.backends),
        )

    @property
    def id(self) -> str:
        return self.head.id

    def to_stored(self) -> Run:
        return replace(self.head, details=to_json(self) | {"contract": self.plan.to_json()})
