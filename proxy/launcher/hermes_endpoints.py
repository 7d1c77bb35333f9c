"""The servers that Hermes' settings name, each with its key, and which of them its main model uses."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from captures.jsonio import as_dict, as_text
from proxy.launcher.hermes_config import Place, children, expand, value_at

CUSTOM_URL, OPENAI_URL, LM_URL = "CUSTOM_BASE_URL", "OPENAI_BASE_URL", "LM_BASE_URL"
UNSET = ("", "auto")
CUSTOM = ("custom", "ollama", "local", "vllm", "llamacpp", "llama.cpp", "llama-cpp")
LM_STUDIO = ("lmstudio", "lm-studio", "lm_studio")
OPENAI = "openai-api"
# An entry of the user's with one of these names needs `custom:` before it.
_BUILT_IN = ("lmstudio", OPENAI, "openrouter", "anthropic", "nous", "gemini", "deepseek", "xai")
_HOSTED = (
    *("openai.com", "anthropic.com", "openrouter.ai", "ollama.com", "x.ai", "azure.com", "kimi.com"),
    *("nousresearch.com", "googleapis.com", "githubcopilot.com", "chatgpt.com"),
)
_LM_DEFAULT = "http://127.0.0.1:1234/v1"
_MODEL: Place = ("model",)
_NAMED = ("providers", "custom_providers")


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One setting that names a server: a section of the config, a variable, or both."""

    url: str = field(repr=False)
    key: str = field(default="", repr=False)
    place: Place = ()
    variable: str = ""


@dataclass(frozen=True, slots=True)
class Endpoints:
    config: dict[str, Any] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)

    def text(self, *place: str | int) -> str:
        return expand(value_at(self.config, place), self.variables)

    @property
    def configured_provider(self) -> str:
        return self.text("model", "provider").lower()

    def main(self, provider: str) -> Endpoint | None:
        """None for a hosted provider. The URL is empty where the settings give none."""
        if named := self._named(provider):
            return self.at(named)
        is_configured = provider == self.configured_provider
        own = self.at(_MODEL) if is_configured else Endpoint("")
        if provider in LM_STUDIO:
            key, from_variable = self.variables.get("LM_API_KEY", ""), self.variables.get(LM_URL, "")
            # With a key, Hermes goes by the variable first.
            url = (key and from_variable) or own.url or from_variable or _LM_DEFAULT
            return Endpoint(_lm_studio_url(url), key or own.key, own.place, LM_URL)
        if provider == OPENAI:
            url = own.url or self.variables.get(OPENAI_URL, "")
            return Endpoint(url, self.variables.get("OPENAI_API_KEY", ""), own.place, OPENAI_URL)
        if provider not in (*UNSET, *CUSTOM):
            return None
        if named := self._named(self.configured_provider):
            return replace(self.at(named), variable=CUSTOM_URL)
        model = self.at(_MODEL)
        if self.configured_provider not in (*UNSET, *CUSTOM, *LM_STUDIO, OPENAI) and is_hosted(model.url):
            model = Endpoint("", place=_MODEL)
        url = self.variables.get(CUSTOM_URL) or model.url
        # `hermes model` saves a server twice, and may keep its key in the entry alone.
        twins = (self.at(place) for place in self._entries())
        key = next((twin.key for twin in twins if twin.key and twin.url.rstrip("/") == url.rstrip("/")), model.key)
        return Endpoint(url, key or self.key_by_host(url), _MODEL, CUSTOM_URL)

    def at(self, place: Place) -> Endpoint:
        url = next(filter(None, (self.text(*field) for field in self.url_fields(place))), "")
        inline = next(filter(None, (self.text(*place, name) for name in ("api_key", "apiKey"))), "")
        names = (self.text(*place, name) for name in ("key_env", "api_key_env", "keyEnv", "apiKeyEnv"))
        named = self.variables.get(next(filter(None, names), ""), "").strip()
        key = named or inline if place[0] == "providers" else inline or named
        if place == _MODEL:
            key = key or self.text("model", "api")
        elif self.text(*place, "provider").lower() in LM_STUDIO:
            url = url and _lm_studio_url(url)
        return Endpoint(url, key, place)

    def url_fields(self, place: Place) -> list[Place]:
        """Those that are filled in."""
        names = ("api", "url", "base_url", "baseUrl") if place and place[0] in _NAMED else ("base_url",)
        return [(*place, name) for name in names if as_text(value_at(self.config, (*place, name))).strip()]

    def sections(self) -> Iterator[Place]:
        """Every section that may name a server."""
        yield _MODEL
        yield from self.side_sections()
        yield from self._entries()
        yield from self._under("model_aliases")

    def side_sections(self) -> Iterator[Place]:
        """Those that Hermes calls by itself, beside its main model."""
        for task in self._under("auxiliary"):
            yield task
            yield from self._under(*task, "fallback_chain")
        yield ("delegation",)
        for name in ("fallback_providers", "fallback_model"):
            yield from [(name,)] if isinstance(self.config.get(name), dict) else self._under(name)

    def in_variables(self) -> Iterator[Endpoint]:
        """Where a section goes that names a local provider and no URL."""
        providers = {self.text(*place, "provider").lower() for place in self.side_sections()}
        if url := self.variables.get(CUSTOM_URL):
            yield Endpoint(url, variable=CUSTOM_URL)
        if (url := self.variables.get(LM_URL)) or providers & {*LM_STUDIO}:
            yield Endpoint(_lm_studio_url(url or _LM_DEFAULT), variable=LM_URL)

    def named_by(self, place: Place) -> Place | None:
        return self._named(self.text(*place, "provider").lower())

    def key_by_host(self, url: str) -> str:
        """Hermes sends EXAMPLE_API_KEY to api.example.com, and cannot once it sees only the proxy."""
        labels = re.sub(r"^(?:(?:api|www)\.)+", "", host_of(url)).split(".")
        is_domain = len(labels) > 1 and labels[-1].isalpha()
        vendor = labels[-2].replace("-", "_").upper() if is_domain else ""
        # These three go to their makers' own hosts only, and not to ollama.lan.
        is_sent = vendor and (is_hosted(url) or vendor not in ("OPENAI", "OPENROUTER", "OLLAMA"))
        return self.variables.get(f"{vendor}_API_KEY", "") if is_sent else ""

    def _under(self, *place: str | int) -> Iterator[Place]:
        found = children(value_at(self.config, place))
        return ((*place, step) for step, section in found if isinstance(section, dict))

    def _entries(self) -> Iterator[Place]:
        places = (place for name in _NAMED for place in self._under(name))
        return (place for place in places if as_dict(value_at(self.config, place)).get("enabled") is not False)

    def _named(self, provider: str) -> Place | None:
        wanted = _as_name(provider).removeprefix("custom:")
        for place in () if provider in (*UNSET, *_BUILT_IN) else self._entries():
            names = (self.text(*place, "name"), str(place[1]) if place[0] == "providers" else "")
            if wanted in map(_as_name, filter(None, names)) and self.url_fields(place):
                return place
        return None


def host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def is_hosted(url: str) -> bool:
    """Whether Hermes knows this service by its host, and chooses its API and its key by that."""
    return any(f".{host_of(url)}".endswith(f".{host}") for host in _HOSTED)


def _as_name(name: str) -> str:
    return name.strip().lower().replace(" ", "-")


def _lm_studio_url(url: str) -> str:
    """People also give the address of its own API."""
    return url.rstrip("/").removesuffix("/v1").removesuffix("/api") + "/v1"
