"""Which headers and parts of a target cross the proxy, to which backend, and which are stored."""

import re
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote

from captures.exchange import Headers
from captures.jsonio import clean
from captures.output.sharing import REDACTED
from proxy.http.refusal import Refusal

SESSION_HEADER = "x-tachograph-session"
TOKEN_HEADER = "x-tachograph-token"
KEY_HEADERS = frozenset({"authorization", "x-api-key", "api-key"})
MAX_SESSION_CHARS = 200
_SHORTEST_KEY = 8
_NAMES_A_KEY = re.compile("key|token|secret|auth|sig|pass|cookie|credential", re.I)

_HOP_BY_HOP = frozenset(
    {
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
        *("te", "trailer", "transfer-encoding", "upgrade"),
    }
)
_NOT_FOR_BACKEND = frozenset({"host", "content-length", "expect", SESSION_HEADER, TOKEN_HEADER})

# A credential can travel under any name, so only the values of these are kept.
_HARMLESS = frozenset(
    {
        *("accept", "accept-encoding", "accept-language", "allow", "anthropic-beta", "anthropic-version"),
        *("cache-control", "content-encoding", "content-length", "content-type", "date", "openai-beta"),
        *("retry-after", "server", "traceparent", "user-agent", "vary", "x-request-id", "x-stainless-retry-count"),
    }
)
_HARMLESS_PARAMETERS = frozenset({"api-version", "after", "beta", "limit", "model", "order", "stream"})
# Not worth storing, but no credential, and a backend may need them.
_PASSED = ("origin", "access-control-request-", "tracestate", "x-stainless-")


def end_to_end(headers: Iterable[tuple[str, str]], without: frozenset[str] = frozenset()) -> Headers:
    pairs = [(str(name), value) for name, value in headers]
    listed = {
        word.strip().lower() for name, value in pairs if name.lower() == "connection" for word in value.split(",")
    }
    dropped = _HOP_BY_HOP | listed | without
    return [(name, value) for name, value in pairs if name.lower() not in dropped]


def for_backend(headers: Iterable[tuple[str, str]], others_keys: frozenset[str]) -> Headers:
    """What may go on of a client's headers. None holds one of `others_keys`, each of which is for its own backend."""
    passed = end_to_end(headers, _NOT_FOR_BACKEND)
    return [(name, value) for name, value in passed if key_in(value) not in others_keys] if others_keys else passed


def without(headers: Headers, *names: str) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in names]


def storable(headers: Headers) -> Headers:
    return [(name, value if name.lower() in _HARMLESS else REDACTED) for name, value in headers]


def without_keys(body: bytes, headers: Headers, target: str) -> bytes:
    """A backend may quote the key that it refuses."""
    return masked(body, keys_in(headers, target))


def keys_in(headers: Headers, target: str) -> list[bytes]:
    query = target.partition("?")[2]
    as_sent = (parameter.partition("=")[::2] for parameter in query.split("&"))
    values = (value for name, value in (*headers, *as_sent, *parse_qsl(query)) if _NAMES_A_KEY.search(name))
    keys = (value.rpartition(" ")[2].encode(errors="replace") for value in values)
    return [key for key in keys if len(key) >= _SHORTEST_KEY]


def masked(body: bytes, keys: list[bytes]) -> bytes:
    """The length stays, so the offsets of the reads hold."""
    for key in keys:
        body = body.replace(key, b"*" * len(key))
    return body


def storable_target(target: str) -> str:
    path, mark, query = clean(target).partition("?")
    kept = []
    for parameter in query.split("&") if query else []:
        name, has_value, _ = parameter.partition("=")
        kept.append(parameter if name in _HARMLESS_PARAMETERS else f"{name}={REDACTED}" if has_value else REDACTED)
    return path + mark + "&".join(kept)


def without_credentials(target: str, headers: Headers) -> tuple[str, Headers]:
    """What a backend other than the default gets: only the headers and parameters known to be harmless.

    A client sees one host, so it sends one key to all: Hermes gives an auxiliary model on the main model's host the
    main key. A client's credentials are therefore taken to be the default backend's.
    """
    path, _, query = storable_target(target).partition("?")
    parameters = "&".join(parameter for parameter in query.split("&") if not parameter.endswith(REDACTED))
    kept = [(name, value) for name, value in storable(headers) if value != REDACTED]
    kept += [(name, value) for name, value in headers if name.lower().startswith(_PASSED) and (name, value) not in kept]
    return f"{path}?{parameters}" if parameters else path, kept


def key_in(value: str) -> str:
    scheme, _, rest = value.partition(" ")
    return rest.strip() if scheme.lower() in ("bearer", "basic") else value


def split_names(target: str, session: str | None, *, has_backends: bool = True) -> tuple[str, str | None, str | None]:
    """Takes /s/SESSION and /b/BACKEND, in either order, off the target. `session` is the header's. Raises Refusal."""
    names: dict[str, str] = {}
    prefixes = ("/s/", "/b/") if has_backends else ("/s/",)
    while (prefix := target[:3]) in prefixes and prefix not in names:
        path, mark, query = target[3:].partition("?")
        name, _, rest = path.partition("/")
        target, names[prefix] = f"/{rest}{mark}{query}", unquote(name)
    session = names.get("/s/", session or None)
    if session is not None and not (0 < len(session) <= MAX_SESSION_CHARS and session.isprintable()):
        raise Refusal(400, "bad_session", f"a session's name is 1 to {MAX_SESSION_CHARS} printable characters")
    return target, session, names.get("/b/")
