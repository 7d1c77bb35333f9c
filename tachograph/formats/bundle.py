"""Sessions and runs with nothing lost: JSON Lines in one zstd frame. Each line is an object with one key, its kind.

    tachograph_bundle           the first line, with the version
    session, then launch        the session's row, and each command launched in it
    machine                     where the exchanges that follow were recorded
    exchange, unanalysed        one of that session; `unanalysed` if its analysis failed
    probe                       a lookup with no session, such as GET /v1/models
    span, then sample, thinned  a stretch of one machine's telemetry; `thinned` if a sample's neighbours were removed
    run, then row               a run, and its results
    end                         the last line, with the number of lines between the first and the last

A body is text, or {"base64": ...}. Turns, calls and findings are derived again on import.

A request of more than 256 KiB may be {"back": N, "edits": [[start, end, body], ...]}. Take the Nth last request of that
size in the file, where N is at most 4, and replace its bytes from each `start` to `end`. An exchange's `request_body`
counts before its `sent_body`.
"""

import base64
from collections.abc import Iterator
from dataclasses import fields
from functools import cache
from typing import Any, BinaryIO

from captures import jsonio
from captures.address import root_under
from captures.edits import Edit
from captures.errors import BadInput
from captures.exchange import Exchange
from captures.output.serialise import to_json
from captures.sample import Sample, Thinned
from captures.store.catalog import SessionHead
from captures.store.runs import Run
from captures.zstd import zstd
from tachograph.formats.transfer.export import Export
from tachograph.formats.transfer.items import Item, Launch, Lookup, Machine, RunRow, Span, Unanalysed, flaw_of
from tachograph.formats.transfer.packing import items_of
from tachograph.formats.transfer.repeats import REQUESTS, Edited, Repeats
from tachograph.formats.transfer.runs import with_runs_checked
from tachograph.formats.transfer.source import Source

ENDINGS = (".tacho", ".bundle")
IS_EXACT = IS_BINARY = HAS_SESSIONS = True
# Raise it when an older reader would lose or misread something, and keep a small bundle of each in tests/data.
VERSION = 2

_MARK, _END = "tachograph_bundle", "end"
_KINDS: dict[str, type[Item]] = {
    "session": SessionHead,
    "launch": Launch,
    "machine": Machine,
    "exchange": Exchange,
    "unanalysed": Unanalysed,
    "probe": Lookup,
    "span": Span,
    "sample": Sample,
    "thinned": Thinned,
    "run": Run,
    "row": RunRow,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}
_EXCHANGES = (Exchange, Unanalysed, Lookup)
# What may stand just before each kind that belongs to another.
_FOLLOWS: dict[type, tuple[type, ...]] = {
    **dict.fromkeys((Exchange, Unanalysed), (Machine, Exchange, Unanalysed)),
    Launch: (SessionHead, Launch),
    Machine: (SessionHead, Launch, Exchange, Unanalysed),
    **dict.fromkeys((Sample, Thinned), (Span, Sample, Thinned)),
    RunRow: (Run, RunRow),
}
# A request repeats the one before it, and this window finds that in requests of up to 16 MB.
_COMPRESSION: dict[int, int] = {
    zstd.CompressionParameter.window_log: 24,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


def write(export: Export, out: BinaryIO) -> None:
    if export.privacy.redact or export.privacy.mask or export.api:
        raise BadInput("a bundle is exact and whole; for --redact, --mask or --api, choose another format, such as har")
    with zstd.ZstdFile(out, "w", options=_COMPRESSION) as packed:
        packed.write(jsonio.dumps({_MARK: VERSION}) + b"\n")
        count, repeats = 0, Repeats()
        for item in items_of(export):
            packed.write(jsonio.dumps({_NAMES[type(item)]: _values(item, repeats)}) + b"\n")
            count += 1
        packed.write(jsonio.dumps({_END: count}) + b"\n")


def _values(item: Item, repeats: Repeats) -> Any:
    if not isinstance(item, Exchange):
        return to_json(item)
    item, edited = repeats.taken_from(item)
    edits = {name: {"back": one.back, "edits": list(map(list, one.edits))} for name, one in edited.items()}
    return to_json(item) | to_json(edits)


def recognises(keys: set[str]) -> bool:
    return _MARK in keys


def read(source: Source) -> Iterator[Item]:
    return with_runs_checked(source, _items(source))


def _items(source: Source) -> Iterator[Item]:
    lines = (line for _, line in source.json_lines())
    version = jsonio.as_count(next(lines, {}).get(_MARK))
    if not version:
        raise source.problem("not the start of a bundle")
    if version > VERSION:
        raise source.problem(f"a bundle of version {version} is from a newer Tachograph; upgrade to import it")
    before: type | None = None
    repeats = Repeats()
    for count, line in enumerate(lines):
        if _END in line:
            if line[_END] != count or next(lines, None) is not None:
                raise source.problem("the bundle's count of its lines is wrong, so some were added or removed")
            return
        item = _item(source, line, repeats)
        if version == 1 and isinstance(item, Exchange):
            # That version took every base for a prefix.
            item.backend = root_under(item.backend)
        if before not in _FOLLOWS.get(type(item), (before,)):
            raise source.problem(f"this {_NAMES[type(item)]} belongs to nothing")
        before = type(item)
        yield item
    raise source.problem("the bundle breaks off here; copy it again")


def _item(source: Source, line: dict[str, Any], repeats: Repeats) -> Item:
    from pydantic import ValidationError

    name, values = next(iter(line.items()), ("", None))
    if name not in _KINDS or len(line) != 1 or not isinstance(values, dict):
        raise source.problem(f"not one of a bundle's lines ({', '.join(_KINDS)})")
    kind: Any = _KINDS[name]
    if unknown := values.keys() - {field.name for field in fields(kind)}:
        raise source.problem(f"this {name} has `{min(unknown)}`, which would be lost; upgrade to import it")
    edited = {key: values.pop(key) for key in REQUESTS if "edits" in jsonio.as_dict(values.get(key))}
    try:
        if kind in _EXCHANGES:
            values |= {key: _bytes(value) for key, value in values.items() if key.endswith("_body")}
        item: Item = _checker(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise source.problem(f"{'.'.join(map(str, (name, *first['loc'])))}: {first['msg']}") from None
    except ValueError:
        raise source.problem("a body is neither text nor base64") from None
    if isinstance(item, Exchange):
        try:
            repeats.put_back(item, {key: _edited(value) for key, value in edited.items()})
        except (ValueError, TypeError, KeyError):
            raise source.problem("its edits fit no earlier request") from None
    if flaw := flaw_of(item):
        raise source.problem(f"this {name} {flaw}")
    return item


def _bytes(body: Any) -> Any:
    return base64.b64decode(str(body.get("base64", "?")), validate=True) if isinstance(body, dict) else body


def _edited(value: dict[str, Any]) -> Edited:
    edits = [
        Edit(start, end, data.encode() if isinstance(data, str) else _bytes(data))
        for start, end, data in value["edits"]
    ]
    return Edited(value["back"], edits)


@cache
def _checker(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
