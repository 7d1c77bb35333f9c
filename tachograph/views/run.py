"""A run's facts, and the one view of them."""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from captures.jsonio import Json
from captures.output import sections as ui
from captures.output import text
from captures.output.addresses import session_address
from captures.output.serialise import NEVER, to_json
from captures.output.sharing import Safe
from captures.store import Store
from captures.store.runs import Run
from captures.timing import NO_KERNEL_TIMES
from replay.kinds import learn_sources, receipt_of
from replay.results.benchmark import OUTCOMES
from replay.results.receipt import Receipt
from tachograph.views.damage import damage_note, damage_section
from tachograph.views.hardware import Hardware, Telemetry, energy_of, joules_text, machine_section
from tachograph.views.privacy import Privacy
from tachograph.views.run_list import progress

_MOST_LINKS = 60


@dataclass(slots=True)
class RunFacts:
    """A command's output has the receipt alone, and a report all of them."""

    receipt: Receipt = field(metadata=NEVER)
    hardware: Hardware | None = None
    damage: Safe | None = None
    is_redacted: bool = False

    def document(self) -> Json:
        return self.receipt.document(full=True) | dict(to_json(self))


def run_facts(store: Store, run: Run, privacy: Privacy, ranking: Json | None = None) -> RunFacts:
    with store.db.reading():
        receipt = receipt_of(store, run, mask=False, ranking=ranking)
        hardware = _hardware(store, receipt)
        if privacy.mask:
            learn_sources(privacy.masker, store, receipt)
    privacy.learn_run(run)
    if privacy.redact and not receipt.is_measured:
        receipt.drop_foreign_text()
        receipt.rank(ranking or {})
    facts = privacy.applied_to(RunFacts(receipt, hardware, damage_note(store), privacy.redact))
    if privacy.redact:
        # From what is left, so that no sentence can quote what was taken out.
        facts.receipt.conclude()
    return facts


def _hardware(store: Store, receipt: Receipt) -> Hardware:
    """Also gives each backend its energy per token."""
    spans = store.derived.turns_of_run(receipt.run)
    last = max((span.ended_at for span in spans), default=receipt.started_at)
    urls = {backend.url for backend in receipt.backends if backend.url}
    telemetry = Telemetry(store, receipt.started_at, time.time() if receipt.status == "running" else last, urls)
    joules = {span.exchange: telemetry.joules(span.seq, span.started_at, span.ended_at) for span in spans}
    for backend in receipt.backends:
        own = receipt.rows_of(backend.name)
        backend.joules_per_token, _ = energy_of([(joules.get(row.exchange), row.completion_tokens) for row in own])
        backend.energy_is_estimate = backend.joules_per_token is not None and telemetry.energy.is_estimate
    return telemetry.summary([(joules.get(row.exchange), row.completion_tokens) for row in receipt.rows])


def run_view(facts: RunFacts, resume: str = "") -> ui.View:
    """`resume` is the command that would go on with it. It may name a folder, so a report has none."""
    receipt = facts.receipt
    outcomes = dict.fromkeys(OUTCOMES, "pending") if receipt.status == "running" else OUTCOMES
    gates: list[list[ui.Line]] = [
        [gate.condition, gate.backend, ui.status(outcomes[gate.passed]), gate.detail] for gate in receipt.gates
    ]
    gates_table = ui.Table(["Fails if", "Backend", "Result", "Detail"], gates, failures_first=True)
    sections = [
        damage_section(facts.damage),
        _verdict(receipt, resume),
        ui.table_section("gates", "Gates", gates_table, place=ui.Place.TOP),
        *receipt.sections(),
        machine_section(facts.hardware if receipt.is_measured else None),
        ui.Section("contract", "Contract", list(_plan(receipt, facts.hardware)), is_detail=True, place=ui.Place.END),
    ]
    checks = [ui.Check(g.backend, f"not {g.condition}", None if g.passed else g.detail) for g in receipt.gates]
    names = [backend.name for backend in receipt.backends]
    return ui.View(receipt.run, sections, receipt.records(), [*receipt.checks(), *checks], facts.is_redacted, names)


def _verdict(receipt: Receipt, resume: str) -> ui.Section:
    sentences = list(receipt.advice.sentences or ["No results"])
    headline = sentences.pop(receipt.advice.headline)
    blocks: list[ui.Block] = list(map(ui.Paragraph, sentences))
    if receipt.status != "finished":
        pause = f". Paused until the GPU cools: {receipt.paused}" if receipt.paused else ""
        done = progress(receipt.done, receipt.planned_turns)
        blocks.append(ui.Paragraph([ui.status(receipt.status), " ", *done, f" done{pause}"]))
    if resume and receipt.status == "interrupted":
        blocks.append(ui.Quote(resume, "Resume"))
    name = f"{receipt.kind.capitalize()} {receipt.run} ({receipt.status})"
    blocks.append(ui.Paragraph(f"{name} · {text.moment(receipt.started_at)} · {receipt.describe_plan()}", is_note=True))
    has_failed = receipt.status == "finished" and receipt.failed_gates and not receipt.recommended
    return ui.Section("verdict", headline, blocks, tone="bad" if has_failed else receipt.advice.tone)


def _plan(receipt: Receipt, hardware: Hardware | None) -> Iterator[ui.Block]:
    plan, host = receipt.plan, receipt.host
    yield ui.Quote(receipt.command)
    if not receipt.is_measured:
        return
    guards = _that_are_set(asdict(plan.cuts) | asdict(plan.limits) | {"error_kinds": None}, " ")
    lines: list[ui.Line] = [
        f"{receipt.describe_plan()}; {text.plural(plan.warmup, 'warm-up request')}; margin {plan.margin_percent:g}%.",
        f"Guards: {', '.join(guards)}.",
    ]
    for backend, target in zip(receipt.backends, plan.backends, strict=True):
        version, joules = backend.identity.get("version"), backend.joules_per_token
        ready = target.start and backend.ready_s and f"ready in {text.seconds(backend.ready_s)}"
        energy = joules and hardware and f"{joules_text(joules, hardware)} per token"
        known = [backend.url, ready, version and f"version {version}", energy]
        overrides = ui.Span(" ".join(_that_are_set(asdict(target.overrides), "=")) or "none", "code")
        lines.append([ui.Span(backend.name, "bold"), f" at {text.listed(known)}; overrides: ", overrides])
    machine = ", ".join([host.system, text.plural(host.cpus or 1, "CPU"), *host.gpus])
    lines.append(f"{machine}; Tachograph {receipt.versions.tachograph}.")
    if host.timed_by == "proxy":
        lines.append(NO_KERNEL_TIMES)
    yield ui.Bullets(lines)
    sessions = list(dict.fromkeys(row.session for row in receipt.rows))[:_MOST_LINKS]
    links = [ui.Span(session.partition(".")[2], link=session_address(session)) for session in sessions]
    yield ui.Links([ui.Span("Sessions", "note"), *links])


def _that_are_set(settings: Json, between: str) -> list[str]:
    return [f"{name}{between}{value}" for name, value in settings.items() if value is not None and value is not False]
