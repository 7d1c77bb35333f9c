"""The sections on what fills a prompt."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from captures.jsonio import shorten
from captures.output import sections as ui
from captures.output import text
from captures.output.sharing import REDACTED
from captures.prompts.parts import Prompt, PromptPart
from captures.prompts.sizes import Part
from captures.prompts.stored import SessionPrompts, TurnParts
from captures.prompts.unused import UnusedTools

# Each part's name, and its colour.
_PARTS = {
    Part.SYSTEM: ("system prompt", 0),
    Part.TOOL: ("tool schemas", 1),
    Part.USER: ("user messages", 4),
    Part.ASSISTANT: ("replies and calls", 5),
    Part.REASONING: ("reasoning", 3),
    Part.RESULT: ("tool results", 2),
    Part.IMAGE: ("images and files", 7),
    Part.TEMPLATE: ("chat template", 6),
}
_NOTICEABLE_S = 0.5
IN_A_TERMINAL, IN_A_PAGE = 6, 100
_MOST_TURNS, _MOST_NAMES, _NAME_CHARS = 12, 40, 60


def prompt_section(prompt: Prompt | None, most_names: int) -> ui.Section:
    if prompt is None:
        return ui.Section("prompt", "What fills the prompt", [])
    title = f"What fills the prompt of turn {prompt.turn}"
    return ui.table_section("prompt", title, _parts_table(prompt.parts, most_names), " ".join(_basis(prompt)))


def session_sections(prompts: SessionPrompts | None, most_names: int) -> list[ui.Section]:
    growth = ui.Section("prompts", "What filled the prompts of all main turns", [])
    if prompts and len(prompts.by_turn) > 1:
        note = f"Added up over {len(prompts.by_turn):,} turns, whether or not the cache held them:"
        shown, totals = _some_turns(prompts.by_turn), _parts_table(prompts.totals, most_names)
        growth.blocks += [ui.Charts([_lanes(shown)]), _growth_table(shown), ui.Paragraph(note, is_note=True), totals]
    unused = prompts.unused_tools if prompts else None
    blocks: list[ui.Block] = [*map(ui.Paragraph, _unused_lines(unused))] if unused else []
    return [growth, ui.Section("unused-tools", "Tools that were never called", blocks)]


def report_sections(prompts: SessionPrompts | None) -> list[ui.Section]:
    sections = [prompt_section(prompts.last if prompts else None, IN_A_PAGE), *session_sections(prompts, IN_A_PAGE)]
    return [replace(section, is_detail=True) for section in sections]


def unused_fix(unused: UnusedTools) -> str:
    names = ",".join(unused.called) if unused.called and REDACTED not in unused.called else "NAME,NAME"
    by_proxy = f"Turn the unused tools off in the agent, or at the proxy with `--only-tools {shlex.quote(names)}`."
    saving = f"That takes {_about(unused.saved_tokens)} tokens off each prompt"
    if unused.saved_s and unused.first_ttft_s and _NOTICEABLE_S <= unused.saved_s < unused.first_ttft_s:
        after = text.ESTIMATE + text.seconds(unused.first_ttft_s - unused.saved_s)
        wait = f"turn {unused.turns[0]} would wait {after} in place of {text.seconds(unused.first_ttft_s)}"
        saving += f", and {wait}{'' if unused.knows_depth else ' (less, if prefill slows with length)'}"
    return f"{unused.advice or by_proxy} {saving}."


def _unused_lines(unused: UnusedTools) -> Iterator[str]:
    offered = text.plural(len(unused.tools) + len(unused.called), "tool")
    sizes = [f"{shorten(tool.name or '', _NAME_CHARS)} {_tokens([tool])}" for tool in unused.tools[:_MOST_NAMES]]
    more = len(unused.tools) > _MOST_NAMES and f"and {len(unused.tools) - _MOST_NAMES} more"
    yield f"{len(unused.tools)} of {offered}, with {_tokens(unused.tools)} tokens: {text.listed([*sizes, more])}."
    if unused.seconds is not None:
        where = f"turn {unused.turns[0]}" if len(unused.turns) == 1 else text.plural(len(unused.turns), "turn")
        yield f"Reading them took {text.ESTIMATE}{text.seconds(unused.seconds)}, in {where}. Cache hits are left out."
    elif unused.turns:
        yield "What they cost in time is not known, since this session measured no prefill."
    else:
        yield "No turn is known to have read them outside the cache, so no time is put on them."
    if unused.saved_tokens:
        yield unused_fix(unused)


def _basis(prompt: Prompt) -> Iterator[str]:
    total, recount = text.count(prompt.tokens), prompt.recounted_tokens
    if not all(part.is_estimate for part in prompt.parts):
        yield f"Counted with the backend's own template and tokeniser: {total} tokens."
    elif prompt.sent_tokens:
        yield f"The backend read only {total} of {_about(prompt.sent_tokens)} tokens, and did not say which."
        yield "These are the estimated shares of what was sent, scaled to its count."
    elif prompt.is_counted and recount:
        yield f"The backend now counts {text.count(recount)} tokens, so its model or template may not be the same."
        yield f"Its shares are scaled to the recorded count of {total}."
    elif prompt.is_counted:
        yield f"Estimates, scaled to the server's count of {total} tokens."
    else:
        yield f"No count came, so these are estimates from the text alone: {_about(prompt.tokens)} tokens."
    if prompt.tools_ignored:
        yield "The backend never showed the model its tools."


def _parts_table(parts: list[PromptPart], most_names: int) -> ui.Table:
    total, rows = sum(part.tokens for part in parts), list[list[ui.Line]]()

    def add(kind: ui.Line, name: str, some: list[PromptPart], *, has_bar: bool = True) -> None:
        tokens = sum(part.tokens for part in some)
        bar = [ui.Meter(tokens, total)] if has_bar else []
        rows.append([kind, name, _tokens(some), text.percent(tokens / total), bar])

    for kind, (title, _) in _PARTS.items() if total else ():
        if not (own := [part for part in parts if part.part is kind]):
            continue
        add(ui.Span(title, "bold"), (own[0].name or "") if len(own) == 1 else "", own)
        if len(own) > 1 and any(part.tokens for part in own):
            shown = own if len(own) <= most_names + 1 else own[:most_names]
            for part in shown:
                add("", part.name or ("images" if kind is Part.IMAGE else "other"), [part])
            if rest := own[len(shown) :]:
                add("", f"{len(rest)} more", rest, has_bar=False)
    name = ui.Column("Name", most_chars=_NAME_CHARS)
    return ui.Table([*ui.words("Part"), name, *ui.figures("Tokens", "Share"), *ui.words("Size")], rows)


def _some_turns(turns: list[TurnParts]) -> dict[int, dict[Part, int]]:
    """Evenly spaced, with the first and the last."""
    places = (round(step * (len(turns) - 1) / (_MOST_TURNS - 1)) for step in range(_MOST_TURNS))
    return {turns[place].turn: turns[place].tokens for place in places}


def _kinds_in(by_turn: dict[int, dict[Part, int]]) -> list[Part]:
    return [kind for kind in Part if any(parts.get(kind) for parts in by_turn.values())]


def _lanes(by_turn: dict[int, dict[Part, int]]) -> ui.Lanes:
    kinds, lanes = _kinds_in(by_turn), []
    for number, parts in by_turn.items():
        sizes = [parts.get(kind, 0) for kind in kinds]
        bars = [
            ui.Bar(end - size, size, _PARTS[kind][1], f"{_PARTS[kind][0]}: {_about(size)}")
            for kind, size, end in zip(kinds, sizes, accumulate(sizes), strict=True)
            if size
        ]
        lanes.append(ui.Lane(f"Turn {number}", bars=bars))
    return ui.Lanes("", "prompt tokens", lanes, legend={_PARTS[kind][1]: _PARTS[kind][0] for kind in kinds})


def _growth_table(by_turn: dict[int, dict[Part, int]]) -> ui.Table:
    kinds, most = _kinds_in(by_turn), max(sum(parts.values()) for parts in by_turn.values())
    rows: list[list[ui.Line]] = [
        [str(number), *(_about(parts.get(kind, 0)) for kind in kinds), [ui.Meter(sum(parts.values()), most)]]
        for number, parts in by_turn.items()
    ]
    columns = [ui.Column(kind.capitalize(), "figure", int(kind is Part.TEMPLATE)) for kind in kinds]
    return ui.Table([*ui.figures("Turn"), *columns, *ui.words("Size", drop=2)], rows)


def _tokens(parts: list[PromptPart]) -> str:
    tokens = sum(part.tokens for part in parts)
    return _about(tokens) if any(part.is_estimate for part in parts) else text.count(tokens)


def _about(tokens: int) -> str:
    return text.count(None, tokens) if tokens else "0"
