"""Runs the agent once for each try, on fresh copies and behind a proxy of its own."""

import asyncio
import logging
import shlex
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from captures.exchange import Exchange, Stop
from captures.sessions.records import CheckResult, CheckState, Launch
from captures.snapshots.reading import Snapshots
from captures.snapshots.records import SnapshotError
from captures.store import Store
from captures.store.usage import session_totals
from proxy.http.refusal import OwnReply
from proxy.launcher.check import check_command, result_of
from proxy.launcher.check_files import Version, tests_found_by
from proxy.launcher.child import Command
from proxy.launcher.expected_files import Earlier, ExpectedFiles
from proxy.launcher.hermes_context import HermesContext
from proxy.launcher.routed import routed
from proxy.launcher.unattended import Ended
from proxy.relay.survey import Check
from proxy.server import Proxy, RunHooks
from proxy.settings import SnapshotFolder
from replay.kinds.trial.hermes import private_routing, with_its_key
from replay.kinds.trial.plan import FirstCause, Task, TaskStart, TrialPlan, TrialState, Try, TryFacts
from replay.kinds.trial.setting import Setting
from replay.kinds.trial.traffic import Traffic
from replay.kinds.trial.verdict import TIMEOUT, decide
from replay.runs.case_engine import Attempt, BackendGone, BenchEngine
from replay.sandbox.base import Sandbox
from replay.sandbox.workspace import Copies, Workspace

log = logging.getLogger("tachograph")

Value = TypeVar("Value")
# Sees each inference request before the overrides do. It may replace its `request_body`, or answer it.
Editor = Callable[[Exchange], OwnReply | None]

# As a shell reports a process that was killed.
_KILLED = 137
_MOST_CHANGES = 100


@dataclass(frozen=True, slots=True)
class TrialInputs:
    """What only the user can give."""

    # One for each task of the plan.
    settings: list[Setting]
    sandbox: Sandbox
    # `explain` is built on the views, which a run cannot import.
    first_cause: Callable[[Store, str], FirstCause | None]


class TrialEngine(BenchEngine):
    """A subclass may change how a try begins, with the methods between `equip` and `execute`."""

    plan: TrialPlan
    run: TrialState

    def equip(self, given: TrialInputs) -> None:
        self.given = given
        self._starts: list[Copies] = []
        self._own_files: list[dict[Path, Version]] = []
        self._surveyed: set[str] = set()
        setups = [one.hermes for one in given.settings if one.hermes and one.hermes.is_hermes]
        self.recorded_models = list({model for setup in setups if (model := HermesContext.of(setup).model)})
        for setup in setups:
            backends = {name: with_its_key(setup, backend) for name, backend in self.inputs.backends.items()}
            self.inputs = replace(self.inputs, backends=backends)

    def tasks_from(self, base: Path) -> list[Task]:
        """One for each source of the plan. `base` is where the user gave them."""
        return self.plan.sources

    def fill_start(self, source: int, start: Copies) -> None:
        """Makes the files that each try of a task gets a copy of. It runs on a thread."""
        start.copy_originals()

    async def prepare_try(self, source: int, workspace: Workspace) -> None:
        """Runs on each fresh copy, once its sandbox is proved."""

    def earlier_runs(self, source: int) -> list[Earlier]:
        """The times in which an expected file may have been written before the try."""
        return []

    def editor_for(self, attempt: Attempt, workspace: Workspace) -> Editor:
        return lambda _: None

    def version_before(self, source: int, path: str) -> Version | None:
        """Of a file, by its path from the task's folder, before any agent worked there."""
        start = self._starts[source]
        return Version.of(start.private(start.layout.folder / path))

    def users_version(self, source: int, path: str) -> Version | None:
        """Of a file that the check names."""
        return self.version_before(source, path)

    def prepare_check(self, source: int, workspace: Workspace) -> None:
        """Runs once the agent has ended, and puts back what the check judges with. Raises OSError."""
        workspace.put_back_read_only()
        for path, version in self._own_files[source].items():
            workspace.put(path, version)

    async def execute(self) -> None:
        with ExitStack() as stack:
            # Every try starts from these, whatever happens to the user's files meanwhile.
            for source, setting in enumerate(self.given.settings):
                self.on_progress(f"copying the files of {setting.task.id}", 0)
                self._starts.append(start := Copies(setting.layout))
                stack.callback(start.close)
                await _on_thread(partial(self.fill_start, source, start))
                self._own_files.append(await _on_thread(partial(self._find_own_files, source)))
                await self._examine(source)
            self.run.sandboxes = list(dict.fromkeys([*self.run.sandboxes, self.given.sandbox.name]))
            await super().execute()

    async def attempt(self, attempt: Attempt) -> None:
        setting, old = self.given.settings[attempt.unit.source], attempt.result
        task = setting.task
        attempt.result = result = Try(backend=old.backend, source=old.source, repeat=old.repeat)
        async with self._workspace(attempt.unit.source) as workspace:
            result.started_at = time.time()
            earlier = self.earlier_runs(attempt.unit.source)
            expected = ExpectedFiles(tuple(task.expect_files), result.started_at, earlier, workspace.folder)
            names = (str(path.relative_to(setting.layout.folder)) for path in self._own_files[attempt.unit.source])
            own = {name: Version.of(workspace.folder / name) for name in names}
            traffic = Traffic(self.context, self.plan.limits.max_wall_time)
            ended = await self._run_agent(attempt, workspace, traffic)
            files, ended_at = expected.states(), time.time()
            await traffic.wait_until_stored()
            if ended.status is None and not traffic.stop:
                traffic.stop = Stop(TIMEOUT, f"the agent was still at work, and --timeout is {task.timeout_s:g}")
            if traffic.exchanges and await self.has_gone(attempt.backend, traffic.exchanges[-1]):
                raise BackendGone
            put_back = [name for name, before in own.items() if Version.of(workspace.folder / name) != before]
            check = await self._check(attempt.unit.source, workspace) if traffic.exchanges else None
        result.wall_s = max(0, ended.duration_s - sum(exchange.held_ns for exchange in traffic.exchanges) / 1e9)
        result.facts = TryFacts(
            session=None, exit_status=ended.status, output=ended.output, check=check, expected_files=files
        )
        result.facts["put_back"] = put_back
        status, program = _KILLED if ended.status is None else ended.status, Path(task.command[0]).name
        ended_by = traffic.stop if ended.status is None else None
        launch = Launch(result.started_at, ended_at, status, files, program=program, check=check, stop=ended_by)
        await self.context.with_store(lambda store: self._conclude(store, attempt, result, traffic, launch))

    def _find_own_files(self, source: int) -> dict[Path, Version]:
        setting, start = self.given.settings[source], self._starts[source]
        check = setting.task.check or ""
        named = setting.own_files(check, partial(self.users_version, source))
        # A script of the check may start the runner.
        texts = "\n".join([check, *(version.content.decode(errors="replace") for version in named.values())])
        tests = (shlex.join(["pytest", name]) for name in tests_found_by(texts, start.private(setting.layout.folder)))
        return setting.own_files("\n".join(tests), partial(self.version_before, source)) | named

    async def _examine(self, source: int) -> None:
        """Proves the sandbox before any backend is started, and tries the check on the untouched folder."""
        setting = self.given.settings[source]
        name, earlier = setting.task.id, self.run.starts.get(setting.task.id)
        async with self._workspace(source) as workspace:
            check = None if earlier else await self._check(source, workspace)
        if earlier:
            earlier.has_changed = earlier.has_changed or earlier.digest != setting.digest
            return
        self.run.starts[name] = TaskStart(setting.digest, check.state if check else None)
        if check and check.state == CheckState.PASSED:
            log.warning("warning: the check of %s passes before the agent has done anything", name)
        elif check and check.state != CheckState.FAILED:
            log.warning("warning: on the untouched folder of %s, the %s", name, check)

    @asynccontextmanager
    async def _workspace(self, source: int) -> AsyncIterator[Workspace]:
        setting = self.given.settings[source]
        workspace = Workspace(setting.layout, self.given.sandbox)
        try:
            await _on_thread(lambda: workspace.fill(self._starts[source], setting.mentioned))
            await workspace.prove()
            await self.prepare_try(source, workspace)
            yield workspace
        finally:
            await _on_thread(workspace.close)

    async def _check(self, source: int, workspace: Workspace) -> CheckResult | None:
        setting = self.given.settings[source]
        if setting.task.check is None:
            return None
        try:
            self.prepare_check(source, workspace)
        except OSError as error:
            return CheckResult(CheckState.NOT_STARTED.value, output=f"its files cannot be put back: {error.strerror}")
        command = workspace.confined(check_command(setting.task.check, setting.environment))
        return result_of(await workspace.run(command, setting.task.check_timeout_s))

    async def _run_agent(self, attempt: Attempt, workspace: Workspace, traffic: Traffic) -> Ended:
        setting = self.given.settings[attempt.unit.source]
        edit = self.editor_for(attempt, workspace)

        async def on_request(exchange: Exchange) -> OwnReply | None:
            traffic.begin()
            if await self.context.thermal_verdict():
                traffic.was_paused, began_ns = True, time.monotonic_ns()
                try:
                    await self.pause_if_hot()
                finally:
                    exchange.held_ns += time.monotonic_ns() - began_ns
            return edit(exchange)

        snapshots = SnapshotFolder(workspace.folder, workspace.seen(setting.layout.folder))
        settings = self.context.settings_for(self.inputs.backends[attempt.backend], self.overrides_of(attempt.backend))
        settings = replace(settings, port=0, session=attempt.session, run=self.run.id, snapshots=snapshots)
        async with Proxy(settings, hooks=RunHooks(self.context.instruments, on_request, traffic.take)) as proxy:
            try:
                with self._agent(attempt, workspace, proxy) as command:
                    return await workspace.run(command, setting.task.timeout_s, traffic.is_over)
            finally:
                traffic.agent_ended()
                proxy.hurry.set()

    @contextmanager
    def _agent(self, attempt: Attempt, workspace: Workspace, proxy: Proxy) -> Iterator[Command]:
        setting, routing, variables = self.given.settings[attempt.unit.source], None, {}
        command = setting.command(attempt.model)
        if setting.hermes:
            home, backend = setting.hermes.own.folder.resolve(), self.inputs.backends[attempt.backend]
            routing = private_routing(workspace, setting.hermes, backend, attempt.model)
            variables = {"HERMES_HOME": str(workspace.seen(home))}
            if setting.hermes.is_hermes and attempt.backend not in self._surveyed:
                self._surveyed.add(attempt.backend)
                context = HermesContext.of(routing.setup)
                proxy.check_backend(Check(attempt.model or context.model, context.warning))
        # The URL does not name the session: Hermes acts on a server's name, such as ollama, anywhere in it.
        root = f"http://127.0.0.1:{proxy.port}"
        with routed(workspace.confined(command), root, routing) as agent:
            yield Command(agent.words, agent.environment | variables)

    def _conclude(self, store: Store, attempt: Attempt, result: Try, traffic: Traffic, launch: Launch) -> None:
        result.requests = [
            self.row(store, exchange, attempt.backend, attempt.unit, number)
            for number, exchange in enumerate(traffic.turns, 1)
        ]
        decide(result, self.given.settings[attempt.unit.source].task, traffic.stop, was_paused=traffic.was_paused)
        if not result.requests:
            return
        with store.db.writing():
            store.catalog.add_launch(attempt.session, launch)
        facts, session = result.facts, attempt.session
        facts["session"], facts["tool_errors"] = session, session_totals(store, session).errors
        facts["cause"] = None if result.passed else self.given.first_cause(store, session)
        snapshots = Snapshots(store.location.folder, session)
        with suppress(SnapshotError):
            if ends := snapshots.whole_run():
                (changes,) = snapshots.changes([ends])
                facts["files_changed"], facts["changes"] = len(changes), changes[:_MOST_CHANGES]


async def _on_thread(work: Callable[[], Value]) -> Value:
    """Ctrl-C waits for it, or it would go on filling a folder that has been removed."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    finally:
        await asyncio.wait([task])
