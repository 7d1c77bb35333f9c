"""Where the store and the settings are, unless the user says otherwise."""

import os
from hashlib import sha256
from pathlib import Path

from captures.store.location import Location, is_url, split_url


def captures_location(given: str | os.PathLike[str] | None = None, spool: str | None = None) -> Location:
    """The default is never the working directory, where the agent would find its own recordings."""
    given = os.fspath(given) if given else os.environ.get("TACHOGRAPH_CAPTURES")
    if not given:
        return Location(_data_folder())
    if not is_url(given):
        return Location(expanded(given).absolute())
    url, secrets = split_url(given)
    if spool := spool or os.environ.get("TACHOGRAPH_SPOOL"):
        return Location(expanded(spool).absolute(), url, secrets)
    # A folder for each URL, so that what waits for one database never goes to another.
    return Location(_data_folder() / f"postgresql-{sha256(url.encode()).hexdigest()[:12]}", url, secrets)


def options_for(location: Location) -> list[str]:
    """What a command that is suggested to the user needs, to find this store."""
    return [] if location == captures_location() else ["--captures", str(location)]


def options_for_clients(location: Location) -> tuple[str, ...]:
    """As `options_for`, for a shell that may not have this one's variables. A location's text holds no password."""
    return () if location == Location(_data_folder()) else ("--captures", str(location))


def expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises for an unknown user)


def _data_folder() -> Path:
    from platformdirs import user_data_path

    return user_data_path("tachograph")


def signing_key_file() -> Path:
    """With its key, a stored trial shows that this user gave its commands."""
    return _data_folder() / "signing.key"


def config_file() -> Path:
    from platformdirs import user_config_path

    return user_config_path("tachograph") / "config.toml"
