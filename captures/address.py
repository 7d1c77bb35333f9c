"""A backend's root, as it is shown and stored, and the URL that a request's path has there."""

import ipaddress
import re

_CHAT = "/chat/completions"
# So that a host named v2 is not taken for a path.
_PAST_SCHEME = len("https://")
_VERSION = r"v\d{1,2}(?:(?:alpha|beta)\d*)?"
# The end of a base that stands where others have /v1. Gateways put an account's names before the last word.
_API_ROOT = re.compile(rf"/(?:{_VERSION}(?:/openai)?|v1(?:beta\d*)?(?:/[^/]+){{0,8}}/(?:openai|openapi|compat))$")
_IN_V1 = re.compile(r"/v1(?=[/?]|$)")
# What servers answer beside their OpenAI API.
_BESIDE = re.compile(
    r"/(?:api|props|slots|health|metrics|version|running|upstream|(?:de)?tokenize|apply-template"
    r"|(?:get_)?(?:server|model)_info)(?:[/?]|$)"
)


def root_of(origin: str, path: str) -> str:
    """The root for a base URL. It leaves off a last /v1 where the rest means the same, and gives itself for a root."""
    path = path.rstrip("/")
    base = path.removesuffix(_CHAT)
    if base.endswith("/v1"):
        prefix = base.removesuffix("/v1")
        return origin + (base if _API_ROOT.search(prefix) else prefix)
    # Only the whole URL of chat shows that a path without a version is the API's root.
    return origin + (base if not base or _API_ROOT.search(base) else path)


def url_of(root: str, target: str) -> str:
    """Where a client's `target`, a path with its query, goes."""
    if root.endswith("/v1", _PAST_SCHEME):
        return root.removesuffix("/v1") + target
    if root.endswith(_CHAT):
        api = beside = root.removesuffix(_CHAT)
    elif found := _API_ROOT.search(root, _PAST_SCHEME):
        api, beside = root, root[: found.start()]
    else:
        return root + target
    if _IN_V1.match(target):
        return api + target.removeprefix("/v1")
    return (beside if _BESIDE.match(target) else api) + target


def as_prefix(root: str) -> str:
    """The root for the same base, if that is a prefix with the server's /v1 under it."""
    return root if root.endswith("/v1", _PAST_SCHEME) else root_under(root.removesuffix(_CHAT))


def root_under(prefix: str) -> str:
    """The root of a server whose /v1 is under `prefix`."""
    return f"{prefix}/v1" if _API_ROOT.search(prefix, _PAST_SCHEME) else prefix


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
