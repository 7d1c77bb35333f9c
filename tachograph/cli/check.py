from dataclasses import replace
from typing import Any

import click

from captures.agents.base import Role
from captures.errors import NotFound
from captures.exchange import Exchange, Part, Stop
from captures.journal.files import set_aside_of
from captures.output.text import listed, one_line, plural, why_suspect
from captures.reading import StoredTurn
from captures.recovery import look_for_damage
from captures.sample import Thinned
from captures.sessions.limits import Limits, Tally, breaches
from captures.sessions.records import Call, Outcome, Turn
from captures.store import Location, Store
from captures.store.samples import MARGIN_S
from proxy.guards.hindsight import SUSPECT_TIMING, cuts_in_hindsight, heat_in_hindsight
from proxy.settings import Cuts
from tachograph.cli.damage import with_store
from tachograph.cli.options import json_option, session_argument, store_options
from tachograph.cli.output import print_json, remark
from tachograph.cli.proxy_options import group_from, guard_options
from tachograph.cli.statuses import LIMIT_BROKEN
from tachograph.views.session import stored_turns
from tachograph.views.time_split import has_start
from tachograph.views.verdict import unread_note

# Without one of these, nothing says when the text came.
_TIMES = {Part.RESPONSE, Part.READS, Part.DETAILS}
_UNREAD_RESULTS = "unread_results"


@click.command("check")
@session_argument(default="last")
@guard_options
@json_option
@store_options
def command(session: str, as_json: bool, captures: Location, **options: Any) -> int:
    """Check SESSION against limits. Exits 3 if one is exceeded, as `run` does."""
    limits, cuts = group_from(Limits, options), group_from(Cuts, options)
    if not (limits.any_set or cuts.any_set):
        raise click.UsageError("no limit is set, so nothing could fail; give one, such as --max-errors 3")
    return with_store(captures, lambda store: _check(store, store.catalog.resolve(session), limits, cuts, as_json))


def _check(store: Store, session: str, limits: Limits, cuts: Cuts, as_json: bool) -> int:
    from captures.store.usage import tally

    look_for_damage(store, [session])
    with store.db.reading():
        turns, unread = stored_turns(store, session), sum(entry.is_lost for entry in store.raw.entries(session))
        unread += len(set_aside_of(store.folder, session))
        if not (turns or unread):
            if store.db.losses:
                raise NotFound(f"session {session} has no turn that can be read")
            raise click.UsageError(f"session {session} has no turn to check; nothing reached the proxy in it")
        used = tally(store, session, limits)
        found: list[tuple[int | None, Stop]] = [(None, s) for s in _of_session(store, session, turns, limits, used)]
        counts_results = limits.max_errors is not None and "tool_error" in limits.error_kinds
        unread_calls = [call for call in store.derived.calls_in(session) if call.is_unread] if counts_results else []
        in_doubt = [call for call in unread_calls if call.is_in_doubt]
        if limits.max_errors is not None and 0 <= limits.max_errors - used.errors < len(in_doubt):
            found.append(_undecided_cap(in_doubt, used.errors, turns))
        for row in turns:
            exchange = store.raw.load_what_is_left(row.entry.seq, request=False, response=cuts.any_set)
            has_times = exchange.response_size is None and _TIMES.isdisjoint(exchange.missing)
            if (limits.any_set and not _was_counted(row.turn, exchange)) or (cuts.any_set and not has_times):
                unread += 1
            elif cuts.any_set:
                found += [(row.number, stop) for stop in cuts_in_hindsight(cuts, exchange, row.findings)]
    if unread or store.db.losses:
        what = plural(unread, "exchange") if unread else "part of the store"
        found.append((None, Stop("unreadable", f"{what} cannot be read whole, so the limits cannot be shown to hold")))
    has_deadline = replace(cuts, cut_loops=False).any_set
    suspect_turns = sum(bool(row.turn.report.suspect) for row in turns) if has_deadline else 0
    if as_json:
        broken = [{"code": stop.code, "reason": stop.reason, "turn": number} for number, stop in found]
        doubts = {"unread_results": len(unread_calls), "suspect_turns": suspect_turns}
        print_json({"session": session, "passed": not found, "breaches": broken, **doubts})
    else:
        for number, stop in found:
            print(one_line(f"{stop.code}: {f'turn {number}: ' if number else ''}{stop.reason}"))
        if in_doubt:
            print(unread_note(len(in_doubt)))
        if quiet := len(unread_calls) - len(in_doubt):
            print(f"{plural(quiet, 'tool result')} had no status and no sign of failure, which counts as no error")
        if suspect_turns:
            why = why_suspect(reason for row in turns for reason in row.turn.report.suspect)
            print(f"{plural(suspect_turns, 'turn')} with suspect timing, which passes only if its worst case does{why}")
        unjudged = sum(stop.code in (SUSPECT_TIMING, _UNREAD_RESULTS) for _, stop in found)
        failures = {"broken": len(found) - unjudged, "not measured": unjudged}
        told = listed(number and f"{plural(number, 'limit')} {how}" for how, number in failures.items())
        print(f"failed: {told}" if found else f"passed: {plural(len(turns), 'turn')} within the limits")
    return LIMIT_BROKEN if found else 0


def _undecided_cap(in_doubt: list[Call], errors: int, turns: list[StoredTurn]) -> tuple[int | None, Stop]:
    first = in_doubt[0]
    counts = f"{plural(len(in_doubt), 'call')} may have failed, beside {plural(errors, 'known error')}"
    reason = f"{counts}, so --max-errors cannot be shown to hold; the first is {first.name}: {first.detail}"
    return next((row.number for row in turns if row.turn.seq == first.turn), None), Stop(_UNREAD_RESULTS, reason)


def _was_counted(turn: Turn, exchange: Exchange) -> bool:
    """What was derived before any damage still holds."""
    if turn.outcome is Outcome.INCOMPLETE or (turn.report.is_unread and turn.role is Role.MAIN):
        return False
    return not (exchange.missing and turn.report.not_analysed)


def _of_session(store: Store, session: str, turns: list[StoredTurn], limits: Limits, used: Tally) -> list[Stop]:
    if limits.any_set and (unread := [row for row in turns if row.turn.report.not_analysed]):
        reason = unread[0].turn.report.not_analysed
        remark(f"the calls and tokens of {plural(len(unread), 'turn')} are not counted: {reason}")
    found = list(breaches(limits, used))
    if limits.max_wall_time is not None and not all(has_start(row.turn) for row in turns):
        found.append(Stop("budget", "the imported file has no times, so --max-wall-time cannot be shown to hold"))
    if limits.max_gpu_temp is not None and turns:
        start, end = turns[0].turn.started_at, max(row.turn.ended_at or row.turn.started_at for row in turns)
        for machine in store.samples.machines_of(session):
            samples = store.samples.between(start, end, machine)
            found += heat_in_hindsight(limits.max_gpu_temp, samples)
            if samples and isinstance(samples[0], Thinned) and samples[0].at > start + MARGIN_S:
                found.append(
                    Stop("thermal", "its first samples were pruned, so --max-gpu-temp cannot be shown to hold")
                )
    return found
