"""Hermes' `config.yaml` and `.env`, read as Hermes reads them."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from captures.errors import BadInput
from captures.jsonio import as_dict, as_text, objects_in
from captures.textfile import read_text

# The keys and list positions that lead to a value.
Place = tuple[str | int, ...]

CONFIG, DOTENV = "config.yaml", ".env"
_REFERENCE = re.compile(r"\$\{(?:env:)?([^{}]+)\}")


@dataclass(slots=True)
class HermesFiles:
    """The settings in one folder. `${NAME}` stands in them as it was written."""

    folder: Path
    config: dict[str, Any] = field(default_factory=dict)
    dotenv: dict[str, str] = field(default_factory=dict)
    unreadable: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "HermesFiles":
        files = cls(folder)
        try:
            files.config = _with_model_section(as_dict(yaml.safe_load(_text(folder / CONFIG))))
        except BadInput as error:
            files.unreadable.append(str(error))
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            # Not the parser's message, which quotes the line and so perhaps a key.
            line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            files.unreadable.append(f"{folder / CONFIG} cannot be read (invalid YAML{line})")
        try:
            values = dotenv_values(stream=io.StringIO(_dotenv_text(folder / DOTENV)))
            files.dotenv = {name: value for name, value in values.items() if value is not None}
        except (BadInput, OSError):
            files.unreadable.append(f"{folder / DOTENV} cannot be read")
        return files

    def saved_urls(self, provider: str) -> list[str]:
        """A key that Hermes has saved for a provider brings a URL of its own."""
        try:
            entries = value_at(json.loads(_text(self.folder / "auth.json")), ("credential_pool", provider))
        except (BadInput, ValueError, RecursionError):
            return []
        return [url for entry in objects_in(entries) if (url := as_text(entry.get("base_url")))]


def _text(path: Path) -> str:
    try:
        return read_text(path, may_be_empty=True) if path.exists() else ""
    except OSError as error:
        raise BadInput(f"{path} cannot be read ({error.strerror})") from None


def _dotenv_text(path: Path) -> str:
    try:
        return _text(path)
    except BadInput:
        # As Hermes falls back.
        return path.read_text("latin-1")


def _with_model_section(config: dict[str, Any]) -> dict[str, Any]:
    """Hermes also takes the model as a string, and its provider and URL at the top or under another name."""
    given = config.get("model")
    model = dict(given) if isinstance(given, dict) else {"default": given} if given else {}
    others = {
        "provider": config.get("provider"),
        "base_url": config.get("base_url") or config.get("api_base") or model.get("api_base"),
        "context_length": config.get("context_length"),
    }
    model |= {name: value for name, value in others.items() if value and not model.get(name)}
    return config | {"model": model} if model else config


def expand(value: Any, variables: Mapping[str, str]) -> str:
    """The text, or nothing if it needs a variable that is not set."""
    text = as_text(value).strip()
    is_known = all(name in variables for name in _REFERENCE.findall(text))
    return _REFERENCE.sub(lambda found: variables[found[1]], text).strip() if is_known else ""


def children(value: Any) -> Iterator[tuple[str | int, Any]]:
    return iter(value.items()) if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())


def value_at(config: Any, place: Place) -> Any:
    for step in place:
        config = dict(children(config)).get(step)
    return config


def with_value(config: Any, place: Place, value: Any) -> Any:
    """A copy with that value. Parts that YAML shares between places are not changed in the others."""
    if not place:
        return value
    changed = with_value(value_at(config, place[:1]), place[1:], value)
    if isinstance(config, list):
        return [changed if index == place[0] else item for index, item in enumerate(config)]
    return {**as_dict(config), place[0]: changed}


def merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over
