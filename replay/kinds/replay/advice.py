"""What a replay finds of each backend, and the two or three sentences that are put together from it.

`_flaw` and `_doubt` say what keeps a backend from being recommended. quality.py decides whose turns are better, and
replay/results/choice.py weighs that against speed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations

from captures.output.serialise import IN_FULL
from captures.output.sharing import Hidden, ModelName, Safe
from captures.output.text import listed, percent, plural
from replay.kinds.replay.quality import Quality, lead_in_quality
from replay.results.choice import Lead, Speeds, choose
from replay.results.receipt import Advice, BackendResults, Receipt
from replay.results.statistics import Share, share
from replay.results.summary import Metric, Summary
from replay.runs.rows import PROMPT_CUT

_WINS: dict[Metric, str] = {
    "duration_s": "finishes a turn {:.2f}× as fast as {}",
    "ttft_s": "reaches the first token {:.2f}× as fast as {}",
    "decode_tok_s": "decodes {:.2f}× as fast as {}",
}
_NO_ANSWER = {"empty_reply": "were empty", "loop": "were loops"}


@dataclass(kw_only=True)
class Recording(Summary):
    models: list[ModelName]
    # It ran at another time, with another cache and perhaps under another load.
    timings_comparable: bool = False
    left_out: dict[Safe, int]


@dataclass(frozen=True, slots=True)
class Divergence:
    turn: int
    difference: Hidden


@dataclass(frozen=True, slots=True)
class Pass:
    """How far one pass over a session followed the recording."""

    source: Safe
    repeat: int
    matched: int
    of: int
    divergence: Divergence | None


@dataclass(kw_only=True)
class ReplayBackend(BackendResults):
    follow: list[Pass] | None = None
    # How often two of its repeats of a turn took the same step.
    self_agreement: Share = field(default=share(0, 0))
    default_temperature_turns: int = 0
    # Each turn counts once, under its first fault.
    failure_modes: dict[Safe, int] = field(default_factory=dict, metadata=IN_FULL)


def advise(
    receipt: Receipt,
    backends: Sequence[ReplayBackend],
    recording: Recording,
    quality: Mapping[str, Quality],
    failed_sources: int,
) -> Advice:
    left_out, is_finished = _left_out(recording), receipt.status == "finished"
    if receipt.status == "running":
        return Advice(["The run is still going.", f"The figures below are of the turns that have finished.{left_out}"])
    working = [backend for backend in backends if backend.turns > backend.failed]
    broken = "; ".join(_breakdown(backend) for backend in backends if backend not in working)
    if not working:
        action = "Fix that, and replay again." if is_finished else "Resume the run."
        return Advice([f"No backend completed a turn: {broken}.", action + left_out])
    records, calls = "; ".join(map(_record, working)), recording.valid_calls
    caveats = listed([*_on_agreement(working, failed_sources), *_on_temperature(working), *receipt.untimed()], " ")
    caveats = (caveats and f" {caveats}") + left_out
    barred = {one.name: why for one in working if (why := receipt.failed_gates.get(one.name) or _flaw(one, recording))}
    reasons = listed([*(f"{name} {why}" for name, why in barred.items()), broken], "; ")
    if len(receipt.sides) == 1:
        sentences = [
            records + (f"; the recording had {calls.count} valid of {calls.of}." if calls.of else "."),
            f"Its speed cannot be set against the recording's; that takes two backends that answer.{caveats}",
        ]
        if reasons or not is_finished:
            sentences.append(f"{reasons if is_finished else broken or 'The run is not finished; resume it'}.")
        return Advice(sentences)
    names, speeds = [backend.name for backend in working], receipt.speeds
    is_one_session = len(receipt.plan.source_names) < 2
    winner = None
    if not is_finished:
        action, reasons = "The run is not finished, so resume it before you decide", broken
    else:
        more = "replay more sessions" + (" or raise --repeats" if is_one_session else "")
        winner, action = _action([name for name in names if name not in barred], quality, speeds, more)
        if winner and (doubt := _doubt(working[names.index(winner)], working, recording, quality)):
            winner, action = None, f"No backend can be recommended: {winner} {doubt}"
    action += f" ({reasons})." if reasons else "."
    return Advice([_speed(names, speeds, is_one_session), f"{records}.{caveats}", action], 2, winner)


def _flaw(backend: ReplayBackend, recording: Recording) -> str | None:
    """What rules a backend out, however the others did."""
    if _mostly_failed(backend):
        return "failed most of its turns"
    if recording.valid_calls.of and not backend.valid_calls.count:
        return "made no valid call" if backend.valid_calls.of else "made no call where the recording did"
    return None


def _mostly_failed(backend: ReplayBackend) -> bool:
    return backend.failed > backend.turns / 2


def _doubt(
    best: ReplayBackend, working: list[ReplayBackend], recording: Recording, quality: Mapping[str, Quality]
) -> str | None:
    """Why the best of a poor field is not to be used. As a flaw, it would hand the win to an equal with more luck."""
    calls, recorded = best.valid_calls, recording.valid_calls
    if calls.count < calls.of / 2 and recorded.count >= recorded.of / 2:
        return "leads, but most of its calls were invalid"
    for kind, what in _NO_ANSWER.items():
        if best.findings.get(kind, 0) > best.turns / 2 and recording.findings.get(kind, 0) <= recording.turns / 2:
            return f"leads, but most of its replies {what}"
    failing = (one.name for one in working if _mostly_failed(one))
    if best.failed > best.turns / 4 and any(lead_in_quality(quality, best.name, one) < Lead.LIKELY for one in failing):
        return "failed many of its turns too"
    return None


def _on_agreement(working: list[ReplayBackend], failed_sources: int) -> Iterator[str]:
    if not any(_followed(backend)[1] for backend in working):
        return
    floors = [f"{one.name} {percent(one.self_agreement.rate)}" for one in working if one.self_agreement.of]
    floor = f"the floor is each backend's agreement with itself across repeats: {', '.join(floors)}"
    unknown = "with --repeats 2, a backend's agreement with itself gives the floor"
    yield f"Agreement with the recording is not success at the task; {floor if floors else unknown}."
    if failed_sources:
        failed = f"{plural(failed_sources, 'recorded run')} failed, and agreement there counts for no backend"
        yield f"{failed}; `tachograph trial` shows which one finishes the task."


def _on_temperature(working: list[ReplayBackend]) -> Iterator[str]:
    if names := [backend.name for backend in working if backend.default_temperature_turns]:
        who = names[0] if len(names) == 1 else "Each backend" if len(names) == len(working) else None
        subject = who or f"Each of {', '.join(names)}"
        yield f"{subject} sampled at its own default temperature; --temperature 0 makes the conditions equal."


def _left_out(recording: Recording) -> str:
    if not (count := sum(recording.left_out.values())):
        return ""
    cause = f"they depend on the recorded server's state ({', '.join(recording.left_out)})"
    turns = f"{count} of the {count + recording.turns} recorded turns"
    return f" {turns} could not be replayed, as {cause}, so nothing here speaks of them."


def _breakdown(backend: ReplayBackend) -> str:
    if backend.status != "ok":
        return f"{backend.name} did not start: {backend.reason}"
    if not backend.turns:
        return f"{backend.name} has had no turn yet"
    return f"{backend.name} failed every turn, the first with: {backend.first_failure}"


def _record(backend: ReplayBackend) -> str:
    calls, (same, judged), cut = backend.valid_calls, _followed(backend), backend.findings.get(PROMPT_CUT)
    parts = [f"made {plural(calls.count, 'valid call')} of {calls.of:,}" if calls.of else "made no call"]
    parts += [f"took the recorded step in {same} of {judged} turns"] if judged else []
    parts += [f"failed {backend.failed} of {backend.turns} turns"] if backend.failed else []
    parts += [f"silently cut the prompt in {cut} of {backend.turns} turns"] if cut else []
    if unseen := backend.findings.get("tools_ignored"):
        parts.append(f"never showed the model its tools in {unseen} of {backend.turns} turns")
    return f"{backend.name} {listed([', '.join(parts[:-1]), parts[-1]], ' and ')}"


def _speed(names: list[str], speeds: Speeds, is_one_session: bool) -> str:
    scope = " on this one session" if is_one_session else ""
    if len(names) == 1:
        return f"Only {names[0]} completed a turn, so there is no speed to compare."
    # Speed alone, by the rule that the choice follows.
    if fastest := choose(names, lambda *_: Lead.IDENTICAL, speeds).winner:
        other = min(sorted(set(names) - {fastest}), key=lambda name: speeds.gap(fastest, name).factor)
        metric = next(metric for metric in _WINS if speeds.leads(fastest, other, metric, 0.05))
        return f"{fastest} {_WINS[metric].format(speeds.gap(fastest, other, metric).factor, other)}{scope}."
    if _are_equally_fast(names, speeds):
        return f"The backends are equally fast{scope}, within the margin."
    return f"The data do not show one backend to be the fastest{scope}."


def _are_equally_fast(names: list[str], speeds: Speeds) -> bool:
    return all(speeds.gap(a, b).is_within_margin for a, b in permutations(names, 2))


def _followed(backend: ReplayBackend) -> tuple[int, int]:
    """A pass that diverged counts with all the turns that it never reached."""
    if backend.follow:
        return sum(one.matched for one in backend.follow), sum(one.of for one in backend.follow)
    return backend.agreement.step.count, backend.agreement.step.of


def _action(names: list[str], quality: Mapping[str, Quality], speeds: Speeds, more: str) -> tuple[str | None, str]:
    """Returns the backend to use, if there is one, and what to do."""
    if not names:
        return None, "No backend can be recommended"
    lead = partial(lead_in_quality, quality)
    choice = choose(names, lead, speeds)
    if best := choice.winner:
        others = sorted(set(names) - {best})
        if faster := [name for name in others if speeds.is_faster(name, best)]:
            return best, f"Use {best}; `tachograph diff` shows where the faster {' or '.join(faster)} does worse"
        if close := [name for name in others if lead(name, best) is Lead.HINT]:
            return best, f"Use {best}; the turns of {' and '.join(close)} look better, but chance could explain that"
        is_by_speed = not others or any(speeds.is_faster(best, name) for name in others)
        return best, f"Use {best}" if is_by_speed else f"Use {best}, for its better turns"
    ahead = [(a, b) for a, b in permutations(choice.contenders, 2) if lead(a, b) > Lead.NONE]
    if any((b, a) in ahead for a, b in ahead):
        return None, "Each is better at something; read `tachograph diff` before you choose"
    if ahead:
        return None, f"{ahead[0][1]} may have worse turns than {ahead[0][0]}; to be sure, {more}"
    if _are_equally_fast(choice.contenders, speeds):
        return None, f"Any of {', '.join(choice.contenders)} will do"
    return None, f"To tell {' and '.join(choice.contenders)} apart, {more}"
