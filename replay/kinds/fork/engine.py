"""Starts each try from a recorded turn's files, and gives the agent that turn's history."""

import logging
from functools import partial
from pathlib import Path

from captures.apis.reader import read_reply
from captures.exchange import new_id
from captures.output.text import listed
from captures.store import Store
from captures.wire.request import Request
from proxy.launcher.check_files import Version
from proxy.launcher.expected_files import Earlier
from replay.kinds.fork.files import CheckFiles, restore_into, rewind_repository
from replay.kinds.fork.history import History
from replay.kinds.fork.plan import NOT_FORKED, ForkPlan, ForkState
from replay.kinds.fork.point import Recording
from replay.kinds.trial.engine import Editor, TrialEngine, TrialInputs
from replay.kinds.trial.plan import Task
from replay.runs.case_engine import Attempt
from replay.sandbox.workspace import Copies, Workspace

log = logging.getLogger("tachograph")

_NO_MAIN_REQUEST = "the command sent no request like the recorded agent's, so it never got the history"


class ForkEngine(TrialEngine):
    plan: ForkPlan
    run: ForkState

    def prepare(self, store: Store) -> None:
        super().prepare(store)
        self._recording = recording = Recording(store, self.plan.session)
        self._points = [recording.point(recording.number_of(turn.exchange)) for turn in self.plan.turns]
        self._histories: dict[Attempt, History] = {}

    def tasks_from(self, base: Path) -> list[Task]:
        tasks = []
        for task, point in zip(self.plan.sources, self._points, strict=True):
            # The copy of a try that had no mounts is gone, and a project may have been moved.
            if not Path(folder := point.snapshot.folder).is_dir():
                folder = str(base)
                log.warning("the recorded folder of %s is gone, so %s stands in for it", task.id, folder)
            tasks.append(task.model_copy(update={"folder": folder}))
        self._check_files = CheckFiles(base, self._recording.snapshots, self._recording.changed_until())
        return tasks

    def equip(self, given: TrialInputs) -> None:
        super().equip(given)
        self.recorded_models = list({model for point in self._points if (model := point.body.get("model"))})
        for setting, point in zip(given.settings, self._points, strict=True):
            setting.digest = point.snapshot.commit or ""

    def fill_start(self, source: int, start: Copies) -> None:
        point, name, layout = self._points[source], self.plan.source_names[source], start.layout
        self.run.lacking[name] = restore_into(start, self._recording.snapshots, point)
        if absent := self._check_files.absent_from(start.private(layout.folder), self.plan.tasks[0].check or ""):
            log.warning(
                "warning: the files of %s lack %s, which the check names; --copy adds one", name, listed(absent)
            )

    async def prepare_try(self, source: int, workspace: Workspace) -> None:
        await rewind_repository(workspace, self._points[source].snapshot.at)

    def earlier_runs(self, source: int) -> list[Earlier]:
        return [Earlier(self._recording.snapshots.log[0].at, self._points[source].snapshot.at)]

    def version_before(self, source: int, path: str) -> Version | None:
        files = self._check_files
        return files.original(path) if path in files.written else super().version_before(source, path)

    def users_version(self, source: int, path: str) -> Version | None:
        return self._check_files.todays(path) or self.version_before(source, path)

    def prepare_check(self, source: int, workspace: Workspace) -> None:
        super().prepare_check(source, workspace)
        self._check_files.add_scripts(workspace, self.plan.tasks[0].check or "")

    def editor_for(self, attempt: Attempt, workspace: Workspace) -> Editor:
        point, folder = self._points[attempt.unit.source], workspace.seen(workspace.layout.folder)
        history = self._histories[attempt] = History(point, str(folder), self.run.lacking[attempt.result.source])
        return history.edit

    async def attempt(self, attempt: Attempt) -> None:
        await super().attempt(attempt)
        history = self._histories.pop(attempt)
        if history.has_skipped and not history.has_begun:
            # This command stops after a task that was finished, so it has to get the history in that one.
            self._points[attempt.unit.source].finished = []
            attempt.session += f".{new_id()[:4]}"
            await self.attempt(attempt)
        elif not history.has_begun and (attempt.result.requests or history.problem):
            result = attempt.result
            result.score, result.mode, result.detail = None, NOT_FORKED, history.problem or _NO_MAIN_REQUEST
        elif attempt.backend == self.plan.control:
            await self.context.with_store(partial(self._compare_models, attempt))

    def _compare_models(self, attempt: Attempt, store: Store) -> None:
        """A server that has been started with another model may answer to any name."""
        entries = filter(None, (store.raw.find(row.exchange) for row in attempt.result.requests[:1]))
        for served in (read_reply(store.raw.load(entry.seq), Request()).model for entry in entries):
            if served and self._points[attempt.unit.source].served_model not in (served, None):
                self.run.control_is_now = served
