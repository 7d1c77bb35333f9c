"""A trial's tasks come from the user. A stored run may come from anyone, so its commands never run unasked."""

import hmac
import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

import click

from replay.kinds.trial.plan import Task, TrialState
from replay.kinds.trial.suite_file import read_suite
from tachograph.cli.running import Options
from tachograph.cli.values import DURATION
from tachograph.places import signing_key_file

_KEY_BYTES = 32
_DEADLINES = ("timeout_s", "check_timeout_s")


def _given_fields(options: Options) -> Options:
    fields = {
        "command": list(options["words"]),
        "check": options["check"],
        "expect_files": list(map(_inside_the_folder, options["expect_file"])),
        "copied": list(options["copy"]),
        "read_only": list(options["read_only"]),
        "timeout_s": options["timeout"],
        "check_timeout_s": options["check_timeout"],
    }
    return {name: value for name, value in fields.items() if value not in (None, [])}


def given_tasks(options: Options) -> list[Task]:
    given = _given_fields(options)
    if suite := options.get("suite"):
        return read_suite(suite, given, _seconds)
    if not options["words"]:
        example = 'tachograph trial --check ./verify.sh -- hermes chat -Q -q "Write report.md"'
        raise click.UsageError(f"no command is given; put one after --, as in `{example}`, or give --suite FILE")
    return [Task(id="task", **given)]


def approve_tasks(options: Options, run: TrialState) -> Path:
    """Leaves in the run's plan only tasks that this user has given. Returns what their paths are relative to."""
    is_own = bool(run.signature) and run.signature == _signature(run)
    has_tasks = options["words"] or options.get("suite")
    if options["resume"] and is_own:
        if options.get("suite"):
            _in_place_of(run, given_tasks(options), must_be_same=True)
        elif any(
            getattr(task, name) != value
            for task in run.plan.tasks
            for name, value in _given_fields(options).items()
            if name not in _DEADLINES
        ):
            raise click.UsageError("the trial began with another command, check or files; give --resume alone")
        return Path(run.started_in or "")
    if options["resume"] or options["receipt"]:
        if not has_tasks:
            raise click.UsageError(_how_to_ask(run))
        run.plan.tasks = _in_place_of(run, given_tasks(options), must_be_same=bool(options["resume"]))
    run.started_in = str(Path.cwd())
    run.signature = _signature(run)
    return Path.cwd()


def _in_place_of(run: TrialState, given: list[Task], *, must_be_same: bool) -> list[Task]:
    stored = run.plan.tasks
    if len(stored) == len(given) == 1:
        given = [given[0].model_copy(update={"id": stored[0].id})]
    if [task.id for task in given] != [task.id for task in stored]:
        raise click.UsageError(f"the earlier trial's tasks are {', '.join(run.plan.source_names)}; give the same")
    for old, new in zip(stored, given, strict=True):
        if (old.check and not new.check) or (must_be_same and (old.command, old.check) != (new.command, new.check)):
            raise click.UsageError(_how_to_ask(run))
    harmless = {"expect_files", *_DEADLINES}
    return [
        new.model_copy(update=old.model_dump(include=harmless - new.model_fields_set))
        for old, new in zip(stored, given, strict=True)
    ]


def _how_to_ask(run: TrialState) -> str:
    task, *others = run.plan.tasks
    words = [*(["--check", task.check] if task.check else []), "--", *task.command]
    again = "--suite FILE" if others else shlex.join(words)
    return f"commands are never run from a receipt or from someone else's run. If you trust them, add: {again}"


def _signature(run: TrialState) -> str | None:
    """None if this user's key cannot be kept."""
    path = signing_key_file()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            if len(key := file.read()) != _KEY_BYTES:
                file.seek(0)
                file.write(key := os.urandom(_KEY_BYTES))
                file.truncate()
        signed = [run.id, run.started_in, [task.to_json() for task in run.plan.tasks]]
        return hmac.new(key, json.dumps(signed).encode(), "sha256").hexdigest()
    return None


def _inside_the_folder(path: str) -> str:
    relative = os.path.relpath(Path(path).parent.resolve() / Path(path).name)
    if Path(relative).parts[:1] in ((), ("..",)):
        raise click.UsageError(f"--expect-file {path} is not inside this folder, and a try can write only there")
    return relative


def _seconds(text: str) -> float:
    try:
        return float(DURATION.convert(text, None, None))
    except click.BadParameter as error:
        raise ValueError(error.message) from None
