"""Gives Hermes a routing for one run, as its managed settings: a folder whose values win over the user's files."""

import logging
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from dotenv import set_key

from captures.jsonio import as_dict
from captures.store.disk import flush_to_disk
from proxy.launcher.hermes import MANAGED_VARIABLE, Routing, Target
from proxy.launcher.hermes_config import CONFIG, DOTENV, HermesFiles, Place, children, value_at, with_value

log = logging.getLogger("tachograph")

# Hermes keeps a variable with such a name from the commands that it runs.
_SECRET_VARIABLE = "AUXILIARY_TACHOGRAPH_{}_API_KEY"
_SECRET_FIELDS = ("api_key", "apiKey", "extra_headers")
_WATCH_S = 0.2


@contextmanager
def applied(routing: Routing, proxy_url: str, scratch: Path | None = None) -> Iterator[dict[str, str]]:
    """Gives the variables to start Hermes with. `proxy_url` has no `/v1`."""

    def url_of(target: Target) -> str:
        return f"{proxy_url}/b/{quote(target.backend)}/v1" if target.backend else f"{proxy_url}/v1"

    setup = routing.setup
    urls = {name: url_of(target) for name, target in routing.variables.items()}
    config = setup.endpoints.config
    for place, value in routing.config.items():
        config = with_value(config, place, url_of(value) if isinstance(value, Target) else value)
    # A list is replaced whole. So is a model that the user wrote as a string, and its name has to come along.
    places = {tuple(takewhile(lambda step: isinstance(step, str), place)) for place in routing.config}
    places |= {("model", "default")} if setup.own.has_model_string else set()
    secrets: dict[str, str] = {}
    overlay = setup.managed.config
    for place in sorted(places):
        overlay = with_value(overlay, place, _without_secrets(value_at(config, place), secrets))
    targets = [value for value in (*routing.config.values(), *routing.variables.values()) if isinstance(value, Target)]
    real_urls = {url_of(target): target.url for target in reversed(targets)}
    with tempfile.TemporaryDirectory(prefix="tachograph-", dir=scratch) as folder:
        Path(folder, CONFIG).write_text(yaml.safe_dump(overlay))
        # Any other command might show its environment, so there the keys go where only Hermes looks.
        variables, hidden = (urls | secrets, {}) if setup.is_hermes else ({}, secrets)
        for name, text in (setup.managed.dotenv | urls | hidden).items():
            set_key(Path(folder, DOTENV), name, text)
        home = {name: setup.environment[name] for name in {"HERMES_HOME"} & setup.environment.keys()}
        with _ConfigKeeper(setup.own, places, real_urls).watching():
            yield variables | home | {MANAGED_VARIABLE: folder}


def _without_secrets(value: Any, secrets: dict[str, str], is_secret: bool = False) -> Any:
    """Moves keys into `secrets`, and leaves references to them."""
    if is_secret and isinstance(value, str) and value and "${" not in value:
        secrets[name := _SECRET_VARIABLE.format(len(secrets))] = value
        return f"${{{name}}}"
    for step, part in children(value):
        value = with_value(value, (step,), _without_secrets(part, secrets, is_secret or step in _SECRET_FIELDS))
    return value


class _IndentedLists(yaml.SafeDumper):
    """The layout in which Hermes saves."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _put_back(config: Any, before: Any, place: Place) -> Any:
    """`config` with the value that `before` has there, after the key that it followed."""
    if not place:
        return before
    key, keys = place[0], list(before)
    now: dict[Any, Any] = as_dict(config)
    value = _put_back(now.get(key), before[key], place[1:])
    order = list(now)
    if key not in now:
        order.insert(max((order.index(one) + 1 for one in keys[: keys.index(key)] if one in now), default=0), key)
    return {one: value if one == key else now[one] for one in order}


def _last_comments(data: bytes) -> bytes:
    """Hermes ends the file with examples, and writes no other comment."""
    lines = takewhile(lambda line: line.startswith(b"#") or line == b"\n", reversed(data.splitlines(keepends=True)))
    return b"".join(reversed(list(lines)))


class _ConfigKeeper:
    """Undoes what the overlay does to the user's config when Hermes saves it, as after "always allow".

    Hermes then leaves out every managed setting. After `/model` it may write the proxy's address.
    """

    def __init__(self, files: HermesFiles, places: set[Place], real_urls: dict[str, str]) -> None:
        self._path, self._config = files.folder / CONFIG, files.config
        self._places, self._real_urls = places, real_urls
        self._seen: bytes | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_WATCH_S):
                self._check()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            self._check()

    def _check(self) -> None:
        try:
            data = self._path.read_bytes()
        except OSError:
            return
        if data == self._seen:
            return
        self._seen = data
        files = HermesFiles.read(self._path.parent)
        if not files.config:
            return
        if dropped := self._dropped(files.config):
            for place in dropped:
                files.config = _put_back(files.config, self._config, place)
            data = yaml.dump(files.config, Dumper=_IndentedLists, sort_keys=False, allow_unicode=True).encode()
            data += _last_comments(self._seen)
        self._config = files.config
        for proxy_url, real_url in self._real_urls.items():
            data = data.replace(proxy_url.encode(), real_url.encode())
        if data != self._seen:
            self._write(data)

    def _dropped(self, config: dict[str, Any]) -> list[Place]:
        """Nothing if it looks like the user's own edit: Hermes drops them all at once, and stamps the file."""
        held = [place for place in self._places if value_at(self._config, place)]
        if "_config_version" not in config or any(value_at(config, place) for place in held):
            return []
        before, now = (as_dict(each.get("model")).get("provider") for each in (self._config, config))
        # The old provider's URL would be wrong for a new one.
        return [place for place in held if place[0] != "model" or now in (before, None)]

    def _write(self, data: bytes) -> None:
        path = self._path.resolve()
        try:
            with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".config-", delete=False) as file:
                file.write(data)
                file.flush()
                flush_to_disk(file.fileno())
            # Hermes may have saved again meanwhile. The next check then starts from that.
            if path.read_bytes() == self._seen:
                Path(file.name).replace(path)
            else:
                Path(file.name).unlink()
        except OSError as error:
            log.warning("Hermes saved %s without its servers' URLs, and they cannot be put back: %s", path, error)
