"""Reads a suite: a YAML file of tasks. Its paths are relative to the file."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from captures.textfile import bad, read_text
from replay.cases.files.trees import Miswritten, Record, as_written, read_yaml
from replay.kinds.trial.plan import Task

# By the key in the file, the field of a task.
_FIELDS = {
    **{name: name for name in ("id", "folder", "command", "prompt", "check", "expect_files", "read_only")},
    "name": "id",
    "expect_file": "expect_files",
    "copy": "copied",
    "timeout": "timeout_s",
    "check_timeout": "check_timeout_s",
}
_LISTS = ("expect_files", "copied", "read_only")
_PROMPT = "{prompt}"


def read_suite(path: Path, defaults: Mapping[str, Any], seconds: Callable[[str], float]) -> list[Task]:
    """`defaults` are the fields that the command line gives. `seconds` reads a time, and raises ValueError."""
    tasks: dict[str, Task] = {}
    try:
        for document in read_yaml(path, read_text(path)):
            shared, listed = _split(document)
            for record in listed:
                fields = {**defaults, **_fields(shared, path, seconds), **_fields(record, path, seconds)}
                task = _task({"folder": os.path.relpath(path.parent), **fields}, record, len(tasks) + 1)
                if tasks.setdefault(task.id, task) is not task:
                    raise Miswritten(record.line, f"two tasks have the id {task.id}")
    except Miswritten as error:
        raise bad(path, error.line, str(error)) from None
    except RecursionError:
        raise bad(path, None, "it nests too deeply") from None
    if not tasks:
        raise bad(path, None, "it holds no tasks")
    return list(tasks.values())


def _split(document: Any) -> tuple[Record, list[Record]]:
    """What all its tasks share, and each task."""
    shared, listed = Record(1), document
    if isinstance(document, Record) and (key := next((key for key in document if key.lower() == "tasks"), None)):
        shared = Record(document.line, (item for item in document.items() if item[0] != key), document.key_lines)
        listed = document[key] if as_written(document[key]) is not None else []
    if isinstance(listed, Record) and listed and all(isinstance(task, Record) for task in listed.values()):
        listed = [Record(task.line, {"id": name, **task}.items(), task.key_lines) for name, task in listed.items()]
    listed = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(task, Record) for task in listed):
        raise Miswritten(shared.line_of("tasks"), "each task is a mapping with a `folder`, a `command` and a `check`")
    return shared, listed


def _fields(record: Record, path: Path, seconds: Callable[[str], float]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, written in record.items():
        line, value = record.line_of(key), as_written(written)
        if not (name := _FIELDS.get(key.strip().lower().replace("-", "_"))):
            near = get_close_matches(key.lower(), [*_FIELDS, "tasks"], 1)
            fix = f"did you mean `{near[0]}`?" if near else f"a task has {', '.join(_FIELDS)}"
            raise Miswritten(line, f"`{key}` is not known; {fix}")
        if name in fields:
            raise Miswritten(line, f"`{key}` says again what another field says")
        items = value if isinstance(value, list) and name in (*_LISTS, "command") else [value]
        if value is None:
            raise Miswritten(line, f"`{key}` is empty; fill it in, or leave it out")
        if name in ("command", "check") and isinstance(value, str) and "\xa0" in value.partition(" ")[0]:
            raise Miswritten(line, f"`{key}` has a no-break space, where a shell needs a plain one")
        if not all(isinstance(item, str) and "\0" not in item for item in items):
            raise Miswritten(line, f"`{key}` must be text; put it in quotes if it holds {{ }} or a colon")
        if name in ("folder", "copied", "read_only"):
            items = [item if item.startswith("~") and name != "folder" else _beside(path, item) for item in items]
        try:
            value = seconds(value) if name.endswith("_s") else items if name in _LISTS else value
        except ValueError as error:
            raise Miswritten(line, f"`{key}`: {error}") from None
        fields[name] = items[0] if name == "folder" else value
    return fields


def _beside(file: Path, path: str) -> str:
    return os.path.relpath(file.parent / os.path.expanduser(path))  # noqa: PTH111


def _task(fields: dict[str, Any], record: Record, number: int) -> Task:
    command, prompt = fields.get("command"), fields.pop("prompt", None)
    if not command:
        raise Miswritten(record.line, "the task has no `command`; give one here, or for all tasks after --")
    if (prompt is None) == any(_PROMPT in word for word in ([command] if isinstance(command, str) else command)):
        raise Miswritten(record.line, f"a `prompt` needs {_PROMPT} in the command, and {_PROMPT} needs a `prompt`")
    if isinstance(command, str):
        words = ["sh", "-c", re.sub(r"""(["']?)\{prompt\}\1""", lambda _: shlex.quote(prompt or ""), command)]
    else:
        words = [word.replace(_PROMPT, prompt or "") for word in command]
    try:
        return Task.model_validate({"id": f"task-{number}", **fields, "command": words})
    except ValidationError as error:
        first = error.errors()[0]
        raise Miswritten(record.line, f"`{first['loc'][0]}`: {first['msg'].removeprefix('Value error, ')}") from None
