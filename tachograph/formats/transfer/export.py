"""What is being exported, one exchange at a time and without what must not be shared."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from captures.apis.reader import read_request
from captures.errors import NotFound
from captures.exchange import Exchange, Headers, Part, header
from captures.jsonio import Json
from captures.output.serialise import json_fields, to_json
from captures.output.sharing import CHOICE_FIELDS
from captures.recovery import look_for_damage
from captures.session_secrets import learn_turn, stored_bodies
from captures.store import Entry, Store
from captures.store.runs import Run
from captures.wire.encoding import Decoder, Undecodable
from captures.wire.request import Request
from tachograph import records
from tachograph.library import load_with_raw
from tachograph.views.privacy import Privacy

Value = TypeVar("Value")

BODIES = ("request_body", "sent_body", "response_body")
# They must stay as they are for rows to be joined.
_IDENTIFIERS = ("id", "session", "run", "conversation", *CHOICE_FIELDS)


@dataclass
class Exported:
    """As it is stored. `Export.line` and `Export.shown_bodies` give what may be written."""

    raw: Exchange
    record: records.Exchange

    @property
    def sent(self) -> bytes | None:
        """The request as the backend got it. None if that was lost."""
        if Part.SENT in self.raw.missing or (Part.REQUEST in self.raw.missing and not self.raw.sent_body):
            return None
        return self.raw.sent_body or _decoded(self.raw.request_headers, self.raw.request_body)

    @cached_property
    def request(self) -> Request:
        try:
            return read_request(self.raw)
        except (ValueError, RecursionError):
            return Request()


class Export:
    def __init__(
        self, store: Store, references: Iterable[str], privacy: Privacy, *, raw: bool, api: str | None, file_name: str
    ) -> None:
        """With no references it is of the whole store."""
        self.store, self.privacy, self.api, self.file_name, self._raw = store, privacy, api, file_name, raw
        self._runs: dict[str, Run] = {}
        self._sessions: dict[str, None] = {}
        for reference in references:
            if store.names_a_run(reference):
                run = store.runs.resolve(reference)
                self._runs[run.id] = run
                self._sessions |= dict.fromkeys(reversed(store.catalog.newest(run=run.id)))
            else:
                self._sessions[store.catalog.resolve(reference)] = None
        self._is_everything = not (self._runs or self._sessions)
        look_for_damage(store, None if self._is_everything else list(self._sessions))
        self.count = 0
        # How many, by the words that say which.
        self.left_out: Counter[str] = Counter()
        self.has_masked = False
        if privacy.mask or privacy.redact:
            self._learn()

    @property
    def columns(self) -> list[str]:
        return [name for name, _ in json_fields(records.Exchange, self._raw)]

    def sessions(self) -> list[str]:
        return self.store.catalog.every() if self._is_everything else list(self._sessions)

    def runs(self) -> list[Run]:
        return self.store.runs.newest()[::-1] if self._is_everything else list(self._runs.values())

    def exchanges(self, entries: Iterable[Entry] | None = None) -> Iterator[Exported]:
        """The inference exchanges that have ended, oldest first."""
        for entry in self._entries() if entries is None else entries:
            if entry.is_lost:
                self.left_out["lost to damage"] += 1
            if self.api not in (None, entry.api):
                continue
            try:
                loaded = load_with_raw(self.store, entry)
            except NotFound:
                continue
            if loaded:
                self.count += 1
                yield Exported(*loaded)

    def lines(self) -> Iterator[Json]:
        return (self.line(item, raw=self._raw) for item in self.exchanges())

    def line(self, item: Exported, *, raw: bool = False) -> Json:
        line: Json = to_json(self.shown_record(item), full=raw)
        if self.privacy.redact or self.privacy.mask:
            line |= {name: self.masked(v) for name, v in line.items() if name not in (*_IDENTIFIERS, *BODIES)}
            if raw:
                line |= to_json(dict(zip(BODIES, self._raw_bodies(item), strict=True)))
        return line

    def shown_record(self, item: Exported) -> records.Exchange:
        """Redacted if that was asked for, and not yet masked."""
        record = item.record
        if not self.privacy.redact:
            return record
        return self.privacy.aliases.redacted(record, item.request.tools if record.tool_calls or record.stop else ())

    def shown_bodies(self, item: Exported) -> tuple[bytes | None, bytes | None]:
        """The request that the backend got, and the response, both decompressed. None for one that is left out."""
        if self.privacy.redact:
            return None, None
        record, response = item.record, _decoded(item.raw.response_headers, item.raw.response_body)
        request = None if item.sent is None else self.masked_body(item.sent)
        if record.response_body is None:
            return request, None
        said = [record.content, record.reasoning, *(call.arguments for call in record.tool_calls)]
        if (record.streamed or b'"token"' in response) and self.masked(said) != said:
            # A stream or a list of logprobs cuts a key into tokens, and no one of them looks like a key.
            return request, None
        return request, self.masked_body(response)

    def masked(self, value: Value) -> Value:
        return self._noted(value, self.privacy.masker.json(value)) if self.privacy.mask else value

    def named(self, name: str) -> str:
        """Of a name that `--redact` keeps."""
        return self.masked(self.privacy.aliases.text(name) if self.privacy.redact else name)

    def masked_body(self, body: bytes) -> bytes:
        return self._noted(body, self.privacy.masker.body(body)) if self.privacy.mask else body

    def leave_out(self, which: str) -> None:
        """Of the exchange that was just read."""
        self.count -= 1
        self.left_out[which] += 1

    def _learn(self) -> None:
        """Reads all of it once before anything is written, since what gives a credential away may come last."""
        privacy, sessions = self.privacy, self.sessions()
        # The id of a run's session starts with the run's.
        runs = {*self._runs, *(session.partition(".")[0] for session in sessions)}
        for run in self.store.runs.newest():
            if run.id in runs:
                privacy.learn_run(run)
        for session in sessions:
            names: list[str | None] = []
            for bodies in stored_bodies(self.store, session):
                learn_turn(privacy.masker, self.store, bodies)
                names += [bodies.exchange.backend, bodies.turn.model]
            privacy.aliases.learn(*dict.fromkeys(reversed(names)))

    def _raw_bodies(self, item: Exported) -> tuple[bytes | None, bytes | None, bytes | None]:
        request, response = self.shown_bodies(item)
        if self.privacy.redact or (item.raw.sent_body is None and Part.SENT not in item.raw.missing):
            return request, None, response
        asked = item.record.request_body
        return asked and self.masked_body(_decoded(item.raw.request_headers, asked)), request, response

    def _noted(self, value: Value, masked: Value) -> Value:
        self.has_masked |= masked != value
        return masked

    def _entries(self) -> Iterator[Entry]:
        if self._is_everything:
            return self.store.raw.entries()
        each = map(self.store.raw.entries, self._sessions)
        return heapq.merge(*each, key=lambda entry: (self.store.raw.order_of(entry.seq), entry.seq))


def _decoded(headers: Headers, body: bytes) -> bytes:
    try:
        return Decoder(header(headers, "content-encoding")).feed(body)
    except Undecodable:
        return body
