"""Where exchanges wait when the proxy has to exit while its store cannot be written. A spool is itself a store."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from captures.errors import StoreDamaged, StoreError, StoreRefused
from captures.exchange import Exchange
from captures.recording import POISON, record
from captures.store import Store
from captures.store.writers import is_alive


def spool(folder: Path, writer: str, exchanges: list[tuple[Exchange, bool]]) -> Path:
    """Each exchange comes with whether it is safe to analyse. Falls back to the temporary folder, on another disk."""
    try:
        (folder / "spool").mkdir(mode=0o700, exist_ok=True)
        return _write(folder / "spool" / writer, exchanges)
    except (StoreError, OSError):
        shutil.rmtree(folder / "spool" / writer, ignore_errors=True)
        return _write(Path(tempfile.mkdtemp(prefix="tachograph-spool-")), exchanges)


def adopt_spools(store: Store) -> None:
    for folder in sorted(store.folder.glob("spool/*")):
        if is_alive(store.folder, folder.name):
            continue
        with suppress(StoreRefused, StoreDamaged):
            with Store(folder) as spooled:
                for entry in spooled.raw.entries():
                    turn = spooled.derived.turn(entry.seq)
                    is_poison = turn and turn.report.get("analysis_failed")
                    record(store, spooled.raw.load(entry.seq), raw_because=POISON if is_poison else None)
            shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path, exchanges: list[tuple[Exchange, bool]]) -> Path:
    with Store(folder, write=True) as store:
        for exchange, is_safe in exchanges:
            record(store, exchange, raw_because=None if is_safe else POISON)
    return folder
