"""Where a store is: in a folder, or in PostgreSQL."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from captures.errors import StoreRefused

# libpq's form. It allows one @, since a second would put the rest of a password where messages show a host.
_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>[^@/?]*)(?P<database>/[^@?]*)?(?:\?(?P<query>[^@]*))?",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:\[[^\]]*\]|[^:\[\]]*)(?::\d*)?")
_SECRET_KEYS = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_EXAMPLE = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"


@dataclass(frozen=True, slots=True)
class Location:
    # The store itself, or else what this machine keeps beside the database: the journal and the writers' locks.
    folder: Path
    # PostgreSQL's address, with no secret in it.
    url: str | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    # Sessions by an agent's own id, where this process could not write that into the store.
    unsaved_ids: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        """Safe to show and to log."""
        return self.url or str(self.folder)

    @property
    def is_shared(self) -> bool:
        """Other machines may write to it."""
        return self.url is not None


def is_url(text: str) -> bool:
    """Also true of what was meant as one, which must not become the name of a folder."""
    return bool(re.search(r"://|(?:^|/)postgres(?:ql)?:|(?:^|[\s/])(?:dbname|password)\s*=", text, re.IGNORECASE))


def split_url(text: str) -> tuple[str, dict[str, str]]:
    """The address that may be shown, and the secrets that were in it. No refusal quotes the text."""
    text = text.strip()
    if not re.match(r"postgres(ql)?://", text, re.IGNORECASE):
        scheme = re.match(r"[\w+.-]+://", text)
        what = f"a {scheme[0]} URL" if scheme else "this form of address"
        raise StoreRefused(f"--captures does not take {what}; give a folder, or {_EXAMPLE}")
    found = _URL.fullmatch(text)
    pairs = [pair.partition("=") for pair in ((found and found["query"]) or "").split("&") if pair]
    has_hosts = found and all(map(_HOST.fullmatch, found["hosts"].split(",")))
    if not (found and has_hosts and all(equals for _, equals, _ in pairs) and text.isprintable()):
        raise StoreRefused(
            f"the --captures URL cannot be read; write {_EXAMPLE}, with %40 for @, %2F for / and %26 for & in a value"
        )
    secrets = {"password": unquote(found["password"])} if found["password"] else {}
    secrets |= {unquote(key).lower(): unquote(value) for key, _, value in pairs if _is_secret(key)}
    query = "&".join(f"{key}={value}" for key, _, value in pairs if not _is_secret(key))
    user = f"{found['user']}@" if found["user"] else ""
    address = f"{found['scheme'].lower()}://{user}{found['hosts']}{found['database'] or ''}"
    return address + (query and f"?{query}"), secrets


def _is_secret(key: str) -> bool:
    return unquote(key).lower() in _SECRET_KEYS
