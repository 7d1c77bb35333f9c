"""Masks credentials in text that may be shared. A `Masker` serves one output."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, TypeVar, cast

from captures import credentials, jsonio
from captures.credentials.known import Known
from captures.credentials.names import Meaning, meaning_of
from captures.credentials.values import Span, is_credential
from captures.long_lists import Cut, LongLists
from captures.output.sharing import CHOICE_FIELDS, field_values, is_record, with_each_field

Value = TypeVar("Value")

MASK = "[masked]"
# In the product's own records, they must stay as they are for links and receipts to work.
_IDENTIFIERS = frozenset({"session", "source", "run", "exchange", "recorded_exchange", "conversation"})
_NAME_FIELDS: dict[object, tuple[str, ...]] = {
    "value": ("name", "key"),
    "Value": ("Name", "Key"),
    "ParameterValue": ("ParameterKey",),
}
_MOST_REMEMBERED = 50_000
# Each request repeats its history, so what a text holds is remembered by the text's hash.
_found_in: dict[int, list[Span]] = {}


class Masker:
    """Masks a credential where its name, place or look gives it away, and wherever else that value stands.

    For a value to be masked before the place that gives it away, `learn` all of an output's sources first.
    """

    def __init__(self) -> None:
        self._known = Known()
        self._labels: dict[str, str] = {}
        self._lists = LongLists()

    def learn(self, value: object, name: str = "") -> None:
        """Notes the credentials in a text, in JSON or in a typed record."""
        if isinstance(value, str):
            for start, end in _spans(value, name):
                self._known.add(value[start:end])
        elif isinstance(value, dict):
            for key, item in value.items():
                self.learn(key)
                self.learn(item, _name_of(key, value))
        elif isinstance(value, list | tuple):
            for item in value:
                if not isinstance(item, int | float):
                    self.learn(item, name)
        elif value is not None and is_record(value):
            self.learn([item for _, item in field_values(value)])

    def learn_body(self, body: bytes) -> None:
        try:
            cut = self._lists.cut(body)
            self.learn(jsonio.loads(cut.rest if cut else body))
            if cut:
                for stretch in cut.stretches:
                    stretch.once("learn", lambda items: self.learn(jsonio.loads(items), cut.name))
        except (ValueError, RecursionError):
            self.learn(body.decode(errors="replace"))

    def learn_label(self, label: str | None) -> None:
        """A label is a session's first words in lower case, and may hold a part of a credential that is known."""
        if label and (piece := self._known.piece_in_label(label)):
            self._labels[label] = label.replace(piece, MASK)

    def text(self, text: str, name: str = "") -> str:
        for label, masked in self._labels.items():
            text = text.replace(label, masked)
        own = _spans(text, name)
        for start, end in own:
            self._known.add(text[start:end])
        return _with_masks(text, [*own, *self._known.find(text)])

    def json(self, value: Value, name: str = "") -> Value:
        """Copies JSON that came from outside. No field is spared for its name: a tool's argument may be `source`."""
        return cast(Value, self._copy(value, name, is_ours=False))

    def record(self, value: Value) -> Value:
        """Copies one of the product's own values, after learning from all of it."""
        self.learn(value)
        for label in _labels(value):
            self.learn_label(label)
        return cast(Value, self._copy(value, "", is_ours=True))

    def body(self, body: bytes) -> bytes:
        """JSON stays JSON, and a body with no credential in it stays as it is."""
        try:
            if cut := self._lists.cut(body):
                return self._long_body(cut) or body
            document = jsonio.loads_exact(body)
            masked = self.json(document)
            return body if masked == document else jsonio.dumps(masked)
        except (ValueError, RecursionError):
            return self.text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _long_body(self, cut: Cut) -> bytes | None:
        """None if it holds no credential."""

        def mask(text: bytes) -> tuple[bool, bytes]:
            masked = self.json(items := jsonio.loads_exact(text), cut.name)
            return masked != items, jsonio.dumps(masked)

        masked_rest = self.json(rest := jsonio.loads_exact(cut.rest))
        known = len(self._known)
        # A credential that has been met since may stand in a stretch that was masked before.
        lists = [stretch.once("mask", mask, (len(self._known), len(self._labels))) for stretch in cut.stretches]
        if len(self._known) != known:
            masked_rest = self.json(rest)
        if masked_rest == rest and not any(has_changed for has_changed, _ in lists):
            return None
        return cut.joined(masked_rest, [items for _, items in lists])

    def _copy(self, value: Any, name: str, *, is_ours: bool) -> Any:
        if isinstance(value, str):
            return value if isinstance(value, Enum) else self.text(value, name)
        if type(value) is int and not is_ours and value >= 1000 and meaning_of(name) in (Meaning.PASSWORD, Meaning.PIN):
            return MASK
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            return {
                self._key(key): self._copy(item, _name_of(key, value), is_ours=is_ours) for key, item in value.items()
            }
        if type(value) in (list, tuple):
            return type(value)(self._copy(item, name, is_ours=is_ours) for item in value)
        if is_ours and is_record(value):
            spared = _IDENTIFIERS | CHOICE_FIELDS | ({"id"} if hasattr(value, "label") else set())
            return with_each_field(
                value,
                lambda field, item: (
                    item if field in spared and isinstance(item, str) else self._copy(item, "", is_ours=True)
                ),
            )
        return value

    def _key(self, key: Any) -> Any:
        """A field keeps its name even if that is someone's password."""
        return self.text(key) if isinstance(key, str) and not re.fullmatch("[a-z_]{0,11}", key) else key


def mask_keys(text: str) -> str:
    """For an output that is one text."""
    return Masker().text(text)


def mask_everywhere(value: Value) -> Value:
    """For an output that is one typed record, or a list of them."""
    return Masker().record(value)


def _spans(text: str, name: str) -> list[Span]:
    if len(text) < 12:
        found = credentials.find(text) if "=" in text or ":" in text else []
    elif (remembered := _found_in.get(hash(text))) is not None:
        found = remembered
    else:
        if len(_found_in) >= _MOST_REMEMBERED:
            _found_in.clear()
        found = _found_in[hash(text)] = credentials.find(text)
    if name.lower().endswith(("id", "signature")) and not meaning_of(name):
        return [span for span in found if span != (0, len(text)) or not text.isalnum()]
    if name.lower().endswith("authorization") and (key := text.partition(" ")[2]) and is_credential(key, Meaning.KEY):
        return [(len(text) - len(key), len(text)), *found]
    return [(0, len(text)), *found] if name and is_credential(text, meaning_of(name)) else found


def _name_of(key: object, holder: dict[Any, Any]) -> str:
    """Headers and variables are often listed as {"name": ..., "value": ...}."""
    name = next(filter(None, map(holder.get, _NAME_FIELDS[key])), None) if key in _NAME_FIELDS else key
    return name if isinstance(name, str) and len(name) <= 100 else ""


def _labels(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _labels(item)
    elif not isinstance(value, str | int | float | None) and is_record(value):
        for name, item in field_values(value):
            yield from [item] if name == "label" and isinstance(item, str) else _labels(item)


def _with_masks(text: str, spans: list[Span]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start > done or not pieces:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
