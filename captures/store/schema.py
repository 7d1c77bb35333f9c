"""The store's format. Step N takes a store from version N - 1 to N; a released step is never edited.

A step that only changes derived tables may empty them: `reanalyse` fills them again.
"""

import sqlite3
from collections.abc import Callable

APPLICATION_ID = 0x54414348

_FORMAT_1 = """
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    label TEXT UNIQUE,
    is_named INTEGER NOT NULL,
    opening TEXT NOT NULL DEFAULT '',
    started_at REAL NOT NULL,
    last_at REAL NOT NULL,
    reset_at REAL,
    run TEXT
);
CREATE INDEX sessions_by_time ON sessions (run, last_at);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    writer TEXT,
    details TEXT NOT NULL
);

CREATE TABLE run_rows (
    run TEXT NOT NULL,
    backend TEXT NOT NULL,
    source TEXT NOT NULL,
    repeat INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (run, backend, source, repeat, turn)
);

CREATE TABLE launches (
    session TEXT NOT NULL,
    started_at REAL NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX launches_by_session ON launches (session);

CREATE TABLE samples (
    at REAL PRIMARY KEY,
    is_idle INTEGER NOT NULL,
    readings TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX samples_when_idle ON samples (at) WHERE is_idle;

CREATE TABLE bodies (
    id INTEGER PRIMARY KEY,
    parent INTEGER,
    depth INTEGER NOT NULL,
    size INTEGER NOT NULL,
    hash BLOB NOT NULL,
    data BLOB NOT NULL
);

CREATE TABLE exchanges (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    session TEXT,
    started_at REAL NOT NULL,
    method TEXT NOT NULL,
    path TEXT NOT NULL,
    backend TEXT NOT NULL,
    api TEXT,
    status INTEGER,
    ending TEXT,
    writer TEXT,
    details TEXT NOT NULL,
    request INTEGER,
    sent INTEGER,
    response INTEGER,
    reads BLOB
);
CREATE INDEX exchanges_by_session ON exchanges (session, started_at);
CREATE INDEX exchanges_by_time ON exchanges (started_at);
CREATE INDEX exchanges_in_flight ON exchanges (writer) WHERE ending IS NULL;

CREATE TABLE pieces (
    exchange INTEGER NOT NULL,
    first_read INTEGER NOT NULL,
    data BLOB NOT NULL,
    reads BLOB NOT NULL,
    PRIMARY KEY (exchange, first_read)
);

CREATE TABLE turns (
    seq INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    analyser INTEGER NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    role TEXT NOT NULL,
    parent INTEGER,
    is_retry INTEGER NOT NULL,
    is_automatic INTEGER NOT NULL,
    has_tools INTEGER NOT NULL,
    may_be_cached INTEGER NOT NULL,
    invites_retry INTEGER NOT NULL,
    reached_backend INTEGER NOT NULL,
    model TEXT,
    outcome TEXT,
    stop_code TEXT,
    stop_reason TEXT,
    prompt_tokens INTEGER,
    completion_tokens INTEGER,
    request_key BLOB,
    reply_key BLOB,
    preamble_key BLOB,
    report TEXT NOT NULL,
    digests BLOB NOT NULL
);
CREATE INDEX turns_by_session ON turns (session);
CREATE INDEX turns_by_parent ON turns (parent) WHERE parent IS NOT NULL;
CREATE INDEX turns_by_request ON turns (request_key);
CREATE INDEX turns_by_reply ON turns (reply_key) WHERE reply_key IS NOT NULL;
CREATE INDEX turns_by_preamble ON turns (preamble_key) WHERE preamble_key IS NOT NULL;

CREATE TABLE calls (
    seq INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    turn INTEGER NOT NULL,
    position INTEGER,
    id TEXT,
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,
    digest BLOB NOT NULL,
    streak INTEGER NOT NULL,
    kinds TEXT NOT NULL,
    status TEXT NOT NULL,
    detail TEXT NOT NULL,
    settled_by INTEGER,
    has_result INTEGER NOT NULL
);
CREATE INDEX calls_by_session ON calls (session);
CREATE INDEX calls_by_turn ON calls (turn);

CREATE TABLE findings (
    turn INTEGER NOT NULL,
    kind TEXT NOT NULL,
    fault TEXT NOT NULL,
    message TEXT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX findings_by_turn ON findings (turn)
"""


def _create_format_1(connection: sqlite3.Connection) -> None:
    # Not executescript, which would commit the transaction that makes a migration all or nothing.
    for statement in _FORMAT_1.split(";"):
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_format_1]
