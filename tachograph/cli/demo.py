from pathlib import Path

import click

from captures.output.serialise import to_json
from captures.store import Location, Store
from tachograph.cli.options import json_option, store_options
from tachograph.cli.output import print_json, print_sections, remark, write_private
from tachograph.cli.run_output import print_run


@click.command("demo")
@json_option
@store_options
def command(as_json: bool, captures: Location) -> None:
    """Record a small tool-using agent through the real proxy, then replay it on two backends.

    The backends are simulated: they follow a script at a set pace, and no model runs.
    """
    from proxy.listening.listener import run_loop
    from replay.kinds import receipt_of
    from tachograph.demo import record_demo, replay_demo
    from tachograph.views.explanation import explanation_of, explanation_view
    from tachograph.views.session import session_facts
    from tachograph.views.session_view import session_view

    remark("recording against a SIMULATED backend: the figures are measured, but they describe a script, not a model")
    session = run_loop(record_demo(captures))
    with Store(captures) as store:
        facts = session_facts(store, session)
        if not as_json:
            print_sections(session_view(facts).sections)
            print(f"\n$ tachograph explain {facts.session.label}")
            print_sections(explanation_view(facts, explanation_of(facts)).sections)
            print(flush=True)
        remark("replaying it on two SIMULATED backends, one of them slower and sloppier with tools")
        receipt = receipt_of(store, run_loop(replay_demo(store, session)))
        reports = {name: _write_report(store, name) for name in (receipt.run, session)}
    if as_json:
        print_json(to_json(facts) | {"replay": receipt.document(), "report": str(reports[session])})
        return
    print_run(receipt)
    print("\nTo record a real agent: tachograph run --backend http://127.0.0.1:11434 -- hermes chat")
    print(f"The replay's report: {reports[receipt.run]}\nThe session's report: {reports[session]}")


def _write_report(store: Store, reference: str) -> Path:
    from tachograph.render.html import html
    from tachograph.views.privacy import Privacy
    from tachograph.views.report import report_of

    path = store.folder / "reports" / ("demo-replay.html" if store.names_a_run(reference) else "demo.html")
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_private(path, html(report_of(store, reference, Privacy()).view()))
    return path
