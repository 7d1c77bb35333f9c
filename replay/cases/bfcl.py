"""Reads the Berkeley Function Calling Leaderboard's data files.

Functions are sent as native tools, and the first reply is graded with `loose_text`, in any order. That differs from
`bfcl-eval` 2026.3.23, the official checker, in these ways:

- A call written as text fails in every category. The official prompting mode parses it.
- Descriptions are sent unchanged, without the official notes on Python syntax and floats.
- 5.0 passes for an integer, and 5 in a list of floats. Officially both fail.
- 1 fails for true inside a list or mapping. Officially it may pass.
- Text is loose at any depth. Officially it is so one level deep, and only where the answer has the schema's type.
- The answer alone decides. Officially the schema's `required`, names and types also apply.
- Any pairing of parallel calls will do. The official first fit can fail a right set.
- Arguments that are not JSON make a call, which fails `irrelevance`. Officially they are no call, which passes.
- Each category has a pass rate. The official total is weighted over groups that include the skipped categories.
"""

import re
from pathlib import Path
from typing import Any

from captures.jsonio import as_dict, as_list
from captures.textfile import bad, read_text
from replay.cases import arguments
from replay.cases.files.trees import Record, as_json, read_json
from replay.cases.model import Case
from replay.cases.shorthand import validated

CATEGORIES = (
    "simple simple_python multiple parallel parallel_multiple irrelevance "
    "live_simple live_multiple live_parallel live_parallel_multiple live_irrelevance live_relevance"
).split()
_FILE_NAME = re.compile(r"BFCL_v\d+_(\w+)\.json")
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def data_files(folder: Path) -> list[Path]:
    names = ((path, _FILE_NAME.fullmatch(path.name)) for path in sorted(folder.glob("BFCL_*")))
    return [path for path, name in names if name and name[1] in CATEGORIES]


def is_bfcl(values: list[Any]) -> bool:
    first = as_dict(next(iter(_entries(values)), None))
    return "id" in first and (isinstance(first.get("question"), list) or isinstance(first.get("ground_truth"), list))


def cases(path: Path, values: list[Any]) -> list[tuple[int, Case]]:
    """Each case with its line."""
    found = []
    truths: dict[str, Record] | None = None
    answers = path.parent / "possible_answer" / path.name
    for record in _entries(values):
        category = _category(path, record)
        calls: Any = [] if category.endswith("irrelevance") else [{"name": "*"}]
        if not category.endswith("relevance"):
            truths = truths or _truths(path, answers)
            if record["id"] not in truths:
                raise bad(path, record.line, f"{answers} has no answer for {record['id']}")
            calls = _expected_calls(answers, truths[record["id"]])
        found.append((record.line, validated(path, _fields(path, record, category, calls))))
    return found


def _entries(values: list[Any]) -> list[Any]:
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def _category(path: Path, record: Any) -> str:
    if not isinstance(record, Record) or not isinstance(record.get("id"), str):
        raise bad(path, getattr(record, "line", None), "a BFCL entry needs an `id`")
    if "question" not in record and "ground_truth" in record:
        raise bad(path, record.line, "it holds BFCL's answers; give the file of that name in the folder above")
    category = re.sub(r"_[\d-]+$", "", record["id"])
    if category not in CATEGORIES:
        raise bad(path, record.line, f"BFCL's category {category} is not supported; these are: {', '.join(CATEGORIES)}")
    return "simple" if category == "simple_python" else category


def _truths(path: Path, answers: Path) -> dict[str, Record]:
    if not answers.exists():
        raise bad(path, None, f"its answers are missing: keep BFCL's {answers.parent.name}/{path.name} beside it")
    entries = _entries(read_json(answers, read_text(answers)))
    return {str(entry.get("id")): entry for entry in entries if isinstance(entry, Record)}


def _expected_calls(answers: Path, truth: Record) -> list[dict[str, Any]]:
    calls = as_list(as_json(truth.get("ground_truth")))
    if not calls or not all(len(as_dict(call)) == 1 and isinstance(next(iter(call.values())), dict) for call in calls):
        raise bad(answers, truth.line, "`ground_truth` must list calls as {function: {parameter: [accepted values]}}")
    return [{"name": _name(name), "arguments": _template(given)} for call in calls for name, given in call.items()]


def _fields(path: Path, record: Record, category: str, calls: list[dict[str, Any]]) -> Record:
    question = as_list(as_json(record.get("question")))
    messages = question[0] if len(question) == 1 and isinstance(question[0], list) else question
    if not messages or as_dict(messages[-1]).get("role") != "user":
        raise bad(path, record.line, "`question` must be one list of messages that ends with the user's")
    system = messages.pop(0).get("content") if as_dict(messages[0]).get("role") == "system" else None
    tools = []
    for function in map(as_dict, as_list(as_json(record.get("function")))):
        name, parameters = _name(function.get("name")), _schema(function.get("parameters", {}))
        tools.append({"name": name, "description": function.get("description", ""), "parameters": parameters})
    expect = {"calls": calls, "first_step_only": True, "loose_text": True, "other_calls": category == "live_relevance"}
    fields = {
        "id": record["id"],
        "category": f"bfcl_{category}",
        "system": system,
        "history": messages[:-1],
        "turns": [{"user": messages[-1].get("content"), "expect": expect}],
        "tools": tools,
        "run_tools": False,
        "labelled_by": "the authors of BFCL",
    }
    return Record(record.line, fields.items())


def _name(name: Any) -> Any:
    """Chat completions allow no dot in a function's name."""
    return name.replace(".", "_") if isinstance(name, str) else name


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result = {key: value for key, value in schema.items() if key != "optional"}
    if isinstance(schema.get("type"), str):
        result["type"] = _TYPES.get(schema["type"], schema["type"])
    if isinstance(schema.get("properties"), dict):
        result["properties"] = {name: _schema(item) for name, item in schema["properties"].items()}
    if "items" in schema:
        result["items"] = _schema(schema["items"])
    return result


def _template(value: Any) -> Any:
    """Each key of a mapping, at any depth, lists its accepted values, and "" among them lets it be left out."""
    if isinstance(value, list):
        return [_template(item) for item in value]
    if not isinstance(value, dict):
        return value
    template = {}
    for key, listed in value.items():
        accepted = listed if isinstance(listed, list) and listed else [listed]
        options = [_template(option) for option in accepted]
        either = options[0] if len(options) == 1 else {arguments.ANY_OF: options}
        template[arguments.literal_key(key)] = {arguments.OPTIONAL: either} if "" in accepted else either
    return template
