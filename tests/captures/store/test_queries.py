"""The store's tables, as the manual gives them to people who query them."""

import re

from captures.sample import Sample
from captures.store import schema
from tachograph.views.hardware import Spread, Telemetry
from tests.support.cases import ROOT
from tests.support.recordings import record_capped_run
from tests.support.wire import call, call_reply, called, request, result, user

MANUAL = "\n".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
TABLES = MANUAL.partition("## The store's tables")[2].partition("\n## ")[0]
AWKWARD = "a\0b \ud800 \uffff0 \\u0000"


def test_the_manuals_queries_give_the_right_answers(bench):
    record_capped_run(bench)
    # One row that PostgreSQL's JSON operators could not read would fail a query on all of them.
    bench.put(request(model="m"), [b"{}"], "odd", status=500, error=AWKWARD, started_at=1e9)
    by_model, failing, mistakes = [
        [tuple(row) for row in bench.store.db.all(query)] for query in re.findall(r"(?s)```sql\n(.*?);\n```", TABLES)
    ]
    assert by_model == [("m", 8, 49.0, 336)]
    assert failing == [("find_book", 6, 3), ("run_python", 1, 1)]
    assert mistakes == [("capped", "leaked_call", 1), ("capped", "tool_error", 1), ("capped", "unknown_tool", 1)]


def test_the_schema_describes_every_column_and_the_manual_names_no_other(bench):
    db = bench.store.db
    query = (
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
        if bench.store.location.is_shared
        else "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    )
    columns = {
        (table, column) for table, column in db.all(query) if not table.startswith(("sqlite_", "tachograph_", "words_"))
    }
    described = {
        (table, column)
        for table, lines in re.findall(r"(?m)^(\w+)\n((?:  .*\n)+)", schema.__doc__)
        for names in re.findall(r"(?m)^  (\w[\w, ]*):", lines)
        for column in names.split(", ")
    }
    assert described == {pair for pair in columns if pair[1] != "rowid"}
    in_manual = {
        (table, column)
        for table, cell in re.findall(r"(?m)^\| `(\w+)` \|.*\| (.*) \|$", TABLES)
        for column in re.findall(r"`(\w+)`", cell)
    }
    assert in_manual and in_manual <= columns


def test_text_that_a_database_cannot_hold_loses_nothing(bench):
    made = call(AWKWARD, AWKWARD, AWKWARD)
    fields = {"path": f"/v1/chat/completions?{AWKWARD}", "label": AWKWARD, "request_headers": [("a", AWKWARD)]}
    first = bench.put(request(user(AWKWARD), model=AWKWARD), call_reply(made), AWKWARD, **fields)
    second = bench.put(request(user(AWKWARD), called(made), result({"error": AWKWARD}, AWKWARD)), None, AWKWARD)
    clean = AWKWARD.replace("\ud800", "\ufffd")
    assert (first.not_analysed, second.not_analysed) == (None, None)
    assert (first.session, second.session, first.model, first.request_headers) == (*[clean] * 3, [("a", AWKWARD)])
    assert [(row.name, row.status) for row in bench.overview(AWKWARD).calls] == [(clean, "failed")]


def test_a_session_gets_the_readings_of_the_machine_that_served_it(bench):
    db = bench.store.db
    for db.machine, cpu in (("north", 10), ("south", 90)):
        with db.writing():
            bench.store.samples.add([Sample(at, cpu) for at in (1001.0, 2001.0)])
        bench.put(session="both", started_at=2000)
    bench.put(session="one", started_at=1000)
    db.machine = "reader"

    def cpu(start, *session):
        return Telemetry(bench.store, start, start + 5, {"http://127.0.0.1:9"}, *session).summary([]).cpu_percent

    assert cpu(1000) == cpu(1000, "one") == cpu(2000, "one") == Spread(90, 90)
    assert cpu(2000) is cpu(2000, "both") is None
