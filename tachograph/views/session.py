"""Reads a session's facts from the store."""

import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median

from captures.agents import ASKING_TOOLS
from captures.agents.base import Role
from captures.errors import NotFound
from captures.masking import Masker
from captures.outdated import add_newer_findings
from captures.output.serialise import fields_of
from captures.prompts.stored import large_prompts, session_prompts
from captures.reading import StoredTurn, despite_damage, read_turn
from captures.servers import UNKNOWN
from captures.sessions.limits import Error
from captures.sessions.records import (
    Call,
    ExpectedFile,
    FileState,
    Launch,
    Turn,
    TurnRecord,
    seconds_between,
    shown_findings,
)
from captures.store import Store
from captures.store.database import decoding
from captures.store.raw import LOST_PREFIX, Entry
from captures.store.servers import SessionServers
from captures.store.usage import Session, error_count
from replay.ranking.scores import scores_of
from tachograph.library import load_session
from tachograph.views.cache import add_cache_evidence
from tachograph.views.circumstances import add_circumstances, agent_of
from tachograph.views.clock import add_clocks
from tachograph.views.conversation import add_words
from tachograph.views.damage import damage_note
from tachograph.views.facts import CallFacts, ServedModel, SessionFacts, TurnFacts, Typical
from tachograph.views.files import folder_facts
from tachograph.views.hardware import Telemetry
from tachograph.views.lineage import add_lineage
from tachograph.views.privacy import Privacy
from tachograph.views.story import add_conclusions
from tachograph.views.time_split import has_end, has_start, split_reply, split_time
from tachograph.views.verdict import verdict_of

# The conversation's text is cut to about this much in all, so that a long session's report stays small.
_TEXT_BUDGET = 2_000_000
_WIDTHS = (300, 4000)
_MOST_MODELS = 20
_LONGEST_TOOL_S = 3600


def stored_turns(store: Store, session: str) -> list[StoredTurn]:
    """Those that can be read. They have no digests."""
    numbers = store.raw.turn_numbers(session)
    read = ((number, entry, read_turn(store, entry, in_brief=True)) for entry, number in numbers.items())
    return [StoredTurn(number, entry, *found) for number, entry, found in read if found]


def session_facts(store: Store, session: str, privacy: Privacy | None = None, focus: int | None = None) -> SessionFacts:
    """With `privacy` it is for a report, and the bodies and the telemetry are read too.

    `focus` is the number of a turn that is to be explained by itself.
    """
    losses = len(store.db.losses)
    facts = _session_facts(store, session, privacy, focus)
    # If it met damage, what came before may not match what came after.
    return facts if len(store.db.losses) == losses else _session_facts(store, session, privacy, focus)


def ending_facts(store: Store, session: str, last: StoredTurn | None) -> SessionFacts:
    """Reads no turn but the `last` main one. Only the verdict, the totals and the damage hold for the whole session."""
    with decoding(f"the calls of session {session}"):
        calls = store.derived.calls_shown_at(last.turn.seq) if last else []
        unread, may_have_failed = store.derived.unread_results(session)
    facts = _in_brief(store, session, [last.entry] if last else [], [last] if last else [], calls)
    facts.unread_results, facts.calls = unread, [call_facts(call, 0, {}) for call in may_have_failed]
    facts.verdict = verdict_of(facts)
    return facts


def turn_facts(stored: StoredTurn, conversation: str, calls: list[Call], errors: dict[Error, int]) -> TurnFacts:
    findings, seq = shown_findings(stored.findings, calls), stored.turn.seq
    return TurnFacts(
        **fields_of(stored.turn.record(stored.entry.id, findings), TurnRecord),
        turn=stored.number,
        conversation=conversation,
        seq=seq,
        is_imported=bool(stored.turn.report.imported_from),
        error_numbers={one.kind: number for one in findings if (number := errors.get(Error(seq, one.kind)))},
        calls=[call.name for call in calls if call.position is not None],
    )


def call_facts(call: Call, turn: int, errors: dict[Error, int]) -> CallFacts:
    number, asks = errors.get(Error.of(call)), call.name in ASKING_TOOLS
    return CallFacts(turn, call.id, call.name, call.arguments, call.status, call.detail, number, call.is_unread, asks)


def _session_facts(store: Store, session: str, privacy: Privacy | None, focus: int | None) -> SessionFacts:
    with store.db.reading():
        entries = list(store.raw.entries(session))
        stored = stored_turns(store, session)
        newer = add_newer_findings(store, session, [(row.turn, row.findings) for row in stored])
        with decoding(f"the calls of session {session}"):
            calls = store.derived.calls_in(session)
        facts, offered = _in_brief(store, session, entries, stored, calls), set[str]()
        if privacy:
            offered = _add_details(store, facts, [row.turn for row in stored], privacy)
            with decoding(f"the calls of session {session}"):
                facts.prompts = session_prompts(store, stored, calls)
        if newer:
            facts.session = replace(facts.session, findings=dict(Counter(facts.session.findings) + newer))
        masker = Masker() if privacy is None else privacy.masker if privacy.mask else None
        add_cache_evidence(
            store, [(row.turn, shown) for row, shown in zip(stored, facts.turns, strict=True)], masker, focus
        )
    if privacy:
        facts = privacy.applied_to(facts, offered)
        facts.is_redacted = privacy.redact
    # From what is left, so that no sentence can quote what was taken out.
    add_conclusions(facts)
    return facts


def _in_brief(
    store: Store, session: str, entries: list[Entry], stored: list[StoredTurn], calls: list[Call]
) -> SessionFacts:
    counted = despite_damage(store, partial(error_count, store, session))
    totals, launches = load_session(store, session, counted), store.catalog.launches(session)
    numbers, reset_turn = {row.turn.seq: row.number for row in stored}, store.catalog.reset_turn(session)
    calls_at, errors = defaultdict(list), counted.numbers
    for call in calls:
        calls_at[call.turn].append(call)
    turns = [row.turn for row in stored]
    ids = {entry.seq: entry.id.removeprefix(LOST_PREFIX) for entry in entries}
    shown = [turn_facts(s, ids.get(s.turn.conversation, s.entry.id), calls_at[s.turn.seq], errors) for s in stored]
    by_seq, last_main = {turn.seq: turn for turn in turns}, None
    for own, facts in zip(turns, shown, strict=True):
        add_lineage(facts, own, last_main, numbers, by_seq.get, calls_at.__getitem__)
        last_main = own if own.role is Role.MAIN else last_main
    brought_results, pairs = (
        {call.settled_by for call in calls if call.has_result},
        list(zip(turns, shown, strict=True)),
    )
    spans, total = split_time(turns, brought_results)
    for own, turn in pairs:
        turn.spans = spans.get(turn.seq) or split_reply(own)
        turn.at_s = None if turn.started_at is None else turn.started_at - turns[0].started_at
    servers = SessionServers(store, session)
    served = _servers(servers, turns)
    add_clocks(pairs, brought_results)
    add_circumstances(store, session, pairs, servers, served)
    ends = (seconds_between(turns[0], turn) + (turn.ended_at or time.time()) - turn.started_at for turn in turns)
    launch = store.catalog.final_launch(session, totals.last_at)
    main, lost = [turn for turn in shown if turn.role == "main"], sum(entry.is_lost for entry in entries)
    return SessionFacts(
        session=totals,
        conversations=len({turn.conversation for turn in main}),
        wall_s=max(ends, default=0) if all(has_start(turn) and has_end(turn) for turn in turns) else None,
        time=total,
        turns=shown,
        calls=[call_facts(call, numbers[call.turn], errors) for call in calls if call.turn in numbers],
        unread_results=sum(call.is_unread for call in calls),
        launches=launches,
        scores=scores_of(store, session),
        lost_exchanges=lost,
        damage=damage_note(store, lost),
        exit_status=launch.exit_status if launch else None,
        deliverables=_deliverables(launches) if launch else [],
        check=launch.check if launch else None,
        ended_by=launch.stop if launch else None,
        may_go_on=not launch and _may_go_on(store, totals, turns),
        figures=_typical(main),
        folder=folder_facts(store.folder, session, main),
        large_prompts=large_prompts(store, stored, calls),
        servers=served,
        agent=agent_of(store, turns),
        reset_after=max((number for seq, number in numbers.items() if seq <= reset_turn), default=None),
    )


def _may_go_on(store: Store, session: Session, turns: list[Turn]) -> bool:
    """The wire does not say that an agent has quit. It has, if no proxy is there for it or it has long been silent."""
    if session.run or not turns or turns[-1].report.imported_from:
        return False
    is_recent = time.time() - max(session.last_at, turns[-1].ended_at or 0) < _LONGEST_TOOL_S
    return is_recent and store.db.has_a_writer()


def _servers(servers: SessionServers, turns: list[Turn]) -> list[ServedModel]:
    # A reply that ended well is the likeliest to show its server.
    main = sorted((turn for turn in turns if turn.role is Role.MAIN), key=lambda turn: turn.outcome == "ok")
    served = []
    for turn in list({turn.model: turn for turn in main}.values())[:_MOST_MODELS]:
        facts = servers.of_turn(turn)
        name = None if facts.server is UNKNOWN else facts.server.name
        served.append(ServedModel(turn.model, name, facts.context_tokens, facts.slots, facts.supports_tools))
    return served


def _deliverables(launches: list[Launch]) -> list[ExpectedFile]:
    """Those of the last launch. Where it only noted that a file was unchanged, the earlier ones may tell more."""
    *earlier, last = launches
    states = [{file.path: file.state for file in launch.expected_files} for launch in earlier]

    def judged(file: ExpectedFile) -> ExpectedFile:
        before = {known.get(file.path) for known in states}
        if file.state != FileState.UNCHANGED or (None in before and FileState.PRESENT not in before):
            return file
        return ExpectedFile(file.path, (FileState.PRESENT if FileState.PRESENT in before else FileState.STALE).value)

    return list(map(judged, last.expected_files))


def _add_details(store: Store, facts: SessionFacts, turns: list[Turn], privacy: Privacy) -> set[str]:
    """Returns the names of the tools that the requests offered."""
    if facts.session.run and privacy.redact:
        with suppress(NotFound):
            privacy.learn_run(store.runs.resolve(facts.session.run))
    heads = [store.raw.load_what_is_left(turn.seq, request=False, response=False) for turn in turns]
    facts.backends, facts.limits = sorted({head.backend for head in heads}), heads[-1].limits if heads else {}
    width = min(max(_TEXT_BUDGET // (4 * len(turns) + 1), _WIDTHS[0]), _WIDTHS[1])
    offered = add_words(
        store, list(zip(turns, facts.turns, strict=True)), width, privacy.masker if privacy.mask else None
    )
    start = turns[0].started_at if turns else 0
    telemetry = Telemetry(store, start, start + (facts.wall_s or 0), set(facts.backends), facts.session.id)
    for turn, shown in zip(turns, facts.turns, strict=True):
        span = (turn.started_at, turn.ended_at or turn.started_at)
        shown.overlaps, shown.was_throttled = turn.seq in telemetry.overlapping, bool(shown.circumstances.throttling)
        shown.joules = telemetry.joules(turn.seq, *span)
        shown.joules_is_estimate = shown.joules is not None and telemetry.energy.is_estimate
    facts.hardware = telemetry.summary([(turn.joules, turn.completion_tokens) for turn in facts.main_turns])
    facts.damage = damage_note(store, facts.lost_exchanges, sum(bool(turn.gaps) for turn in facts.turns))
    return offered


def _typical(main: list[TurnFacts]) -> Typical:
    trusted = [turn for turn in main if not turn.suspect]
    ttfts = [turn.ttft_s for turn in trusted if turn.ttft_s is not None]
    rates = [turn.decode_tok_s for turn in trusted if turn.decode_tok_s is not None]
    counted = [turn for turn in main if turn.cached_tokens is not None and turn.prompt_tokens]
    cached, prompts = sum(turn.cached_tokens or 0 for turn in counted), sum(turn.whole_prompt for turn in counted)
    return Typical(
        median_ttft_s=median(ttfts) if ttfts else None,
        median_decode_tok_s=median(rates) if rates else None,
        decode_is_estimate=any(turn.decode_is_estimate for turn in trusted),
        suspect_turns=len(main) - len(trusted),
        suspect_reasons=dict(Counter(reason for turn in main for reason in turn.suspect)),
        cache_hit_rate=cached / prompts if counted else None,
    )
