"""A server that the proxy talks to."""

import base64
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from captures.address import root_of, url_of

_EXAMPLE = "such as http://127.0.0.1:11434"
KEY_PREFIX = "TACHOGRAPH_BACKEND_KEY_"
URL_PREFIX = "TACHOGRAPH_URL_"


def variable_suffix(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def key_variable(name: str) -> str:
    return KEY_PREFIX + variable_suffix(name)


@dataclass(frozen=True, slots=True)
class Backend:
    # Without credentials, because it is shown and stored. `url` joins a path to it.
    root: str
    # Replaces the client's Authorization header.
    authorization: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, key: str | None = None) -> "Backend":
        """Raises ValueError. Its message never repeats the URL, which may hold a password."""
        try:
            parts = urlsplit(url.strip())
            _ = parts.port
        except ValueError:
            raise ValueError(f"the backend's host or port is malformed; give a URL {_EXAMPLE}") from None
        if parts.scheme not in ("http", "https") or not parts.hostname or any(map(str.isspace, url.strip())):
            raise ValueError(f"the backend must be a URL that starts with http:// or https://, {_EXAMPLE}")
        if parts.query or parts.fragment:
            raise ValueError("the backend URL cannot have a query; put a key in TACHOGRAPH_BACKEND_KEY")
        key = key and key.strip()
        if key and not (key.isascii() and key.isprintable()):
            raise ValueError("the backend key has characters that an HTTP header cannot carry")
        authorization = f"Bearer {key}" if key else None
        if parts.username and not key:
            pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return cls(root_of(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", parts.path), authorization)

    def url(self, target: str) -> str:
        return url_of(self.root, target)
