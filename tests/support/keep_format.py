"""Writes the small stores, bundle and journal file of the present format into tests/data. Run it when a format is new.

python -m tests.support.keep_format
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from captures.journal.files import JournalFile
from captures.journal.frames import head_frame, reply_frame, request_frames
from captures.store.schema import MIGRATIONS
from tachograph.formats.bundle import VERSION
from tests.support.bench import exchange_of
from tests.support.cases import DATA
from tests.support.postgres import running_server
from tests.support.processes import COMMAND

if __name__ == "__main__":
    version = len(MIGRATIONS)
    (folder := DATA / f"format-{version}").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, running_server() as server, server.database() as name:
        for captures in ([scratch], [server.socket_url(name), "--spool", f"{scratch}/spooled"]):
            subprocess.run([*COMMAND, "demo", "--captures", *captures], capture_output=True, check=True)
        shutil.copy(Path(scratch, "captures.db"), folder)
        server.sql("UPDATE exchanges SET machine = 'demo'; DELETE FROM samples", name)
        command = [server.bin / "pg_dump", "--no-owner", "--no-privileges", server.socket_url(name)]
        dump = subprocess.run(command, env=server.env, capture_output=True, text=True, check=True).stdout
        # The last bundle's sessions, as this version writes them.
        moved = ["--captures", f"{scratch}/moved"]
        subprocess.run([*COMMAND, "import", DATA / f"bundle-{VERSION - 1}.tacho", *moved], check=True)
        subprocess.run([*COMMAND, "export", "-o", DATA / f"bundle-{VERSION}.tacho", *moved], check=True)
    exchange = exchange_of(named_session="kept")
    reply = reply_frame(exchange.response_body, exchange.reads)
    JournalFile.at(folder / "waiting.journal").append(0, [*request_frames(exchange), reply, head_frame(exchange)])
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\restrict", "\\unrestrict"))]
    heading = f"-- A store of format {version} with the demo's sessions, from pg_dump --no-owner --no-privileges."
    (folder / "postgresql.sql").write_text("\n".join([heading, *lines, ""]))
