"""The file of `--request`."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from captures.apis.base import Api
from captures.jsonio import Json
from captures.textfile import bad, read_text


def read_edited(path: Path, api: Api) -> str:
    """Returns the text to send. Raises BadInput for the slips that a backend would hide or misreport."""

    def each_once(pairs: list[tuple[str, Any]]) -> Json:
        if twice := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
            raise bad(path, None, f"an object has the field {twice[0]!r} twice; keep one")
        return dict(pairs)

    text = read_text(path)
    try:
        body = json.loads(text, object_pairs_hook=each_once)
    except json.JSONDecodeError as error:
        advice = "JSON has no comments, no comma before a closing bracket, and \\n for a line break in a string"
        raise bad(path, error.lineno, f"it is not JSON: {error.msg}, column {error.colno}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise bad(path, None, f"it cannot be read as JSON: {error}") from None
    if not isinstance(body, dict) or api.prompt_field not in body:
        advice = "start from `tachograph show SESSION --turn N --body request`"
        raise bad(path, None, f"a request to {api.path} is an object with the field `{api.prompt_field}`; {advice}")
    return text.strip()
