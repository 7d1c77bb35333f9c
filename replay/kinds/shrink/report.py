"""What `shrink` found: as data, as a script, and as Markdown for a bug tracker."""

import re
from dataclasses import dataclass

from captures import jsonio
from captures.jsonio import Json
from captures.output import text
from captures.output.curl import KEY_VARIABLE, curl_command
from proxy.backend import Backend
from replay.kinds.shrink import Shrinker
from replay.results.statistics import Share, share

SIGNATURE = "Reduced with `tachograph shrink`"


@dataclass(kw_only=True)
class Shrunk:
    # "finished", "out_of_requests", "interrupted", "backend_gone" or "not_reproduced".
    status: str
    finding: str
    message: str
    request: Json
    requests_sent: int
    reproduced: Share
    # False if the tries in `reproduced` are those by which the request was chosen.
    is_confirmed: bool
    # Of the whole request.
    baseline: Share
    bytes_before: int
    bytes_after: int
    # Both are None if the failure did not come back.
    script: str | None = None
    markdown: str | None = None


def shrunk(shrinker: Shrinker, backend: Backend, early_end: str | None) -> Shrunk:
    search, api = shrinker.search, shrinker.api
    best, original, body = search.best, search.original, jsonio.dumps(search.best.body)
    ending = "not_reproduced" if not best.failures else "out_of_requests" if search.ran_out else "finished"
    symptom, masked = best.symptom or search.symptom, shrinker.masker.text if shrinker.masker else str
    result = Shrunk(
        status=early_end or ending,
        finding=symptom.kind,
        message=symptom.message,
        request=best.body,
        requests_sent=search.sent,
        reproduced=share(best.failures, best.tries),
        is_confirmed=best.is_confirmed,
        baseline=share(original.failures, original.tries),
        bytes_before=len(jsonio.dumps(original.body)),
        bytes_after=len(body),
    )
    if not best.failures:
        return result
    headers = [("Content-Type", "application/json"), *api.required_headers]
    command = curl_command(masked(backend.url(api.path)), headers, body, "Authorization: Bearer")
    what, identity = text.one_line(symptom.describe()), shrinker.identity
    tries = "fresh tries" if best.is_confirmed else "tries, and is not confirmed on fresh ones"
    rate = f"{best.failures} of {best.tries} {tries}"
    notes = [what, f"It failed in {rate}.", f"If the server needs a key, set {KEY_VARIABLE}."]
    result.script = "\n".join(["#!/bin/sh", *(f"# {note}" for note in notes), command, ""])
    server = text.listed([identity.get("resembles") or identity.get("server"), identity.get("version")], " ")
    model = jsonio.as_text(best.body.get("model"))
    lines = [
        f"### {_code(symptom.kind)} on {_code(f'POST {api.path}')}",
        "",
        f"- What happens: {_code(symptom.describe())}",
        f"- How often: {rate}",
        f"- Server: {_code(masked(server)) if server else 'it does not say'}",
        *([f"- Model: {_code(model)}"] if model else []),
        "",
        f"{(fence := _fence(command, 3))}sh\n{command}\n{fence}",
        "",
        f"{SIGNATURE} from {result.bytes_before:,} to {result.bytes_after:,} bytes.",
    ]
    result.markdown = "\n".join(lines) + "\n"
    return result


def _fence(inside: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", inside))])


def _code(words: str) -> str:
    """In a code span, a tracker makes no link, mention or markup of it."""
    fence, space = _fence(words, 1), " " if "`" in words else ""
    return f"{fence}{space}{text.one_line(words)}{space}{fence}"
