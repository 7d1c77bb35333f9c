"""The prompts of stored turns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from captures.agents.base import Role
from captures.prompts.parts import Counted, Prompt, PromptPart, estimated_prompt, parts_of
from captures.prompts.prefill import Prefill, Reading
from captures.prompts.sizes import HistorySizes, Key, Part, Sizes, head_sizes, joined
from captures.prompts.unused import Read, UnusedTools, called_tools, unused_tools
from captures.reading import StoredTurn, read_bodies
from captures.sessions.cache.past import size_of
from captures.sessions.conversation import DIGEST_BYTES, Conversation
from captures.sessions.records import Call, Turn
from captures.store import Store
from captures.wire.request import Request

# A fixed prompt is large from this size, if it also takes this long to read.
_LARGE_TOKENS, _LARGE_S = 2000, 2
# Digests do not cover the tools. A count that moves this far against the estimate shows that they changed.
_DRIFT = 0.03


@dataclass(slots=True)
class TurnParts:
    turn: int
    tokens: dict[Part, int]


@dataclass(slots=True, kw_only=True)
class SessionPrompts:
    """Of the main turns."""

    # None if its request cannot be read.
    last: Prompt | None
    # Each part's tokens, added up over the turns.
    totals: list[PromptPart]
    by_turn: list[TurnParts]
    unused_tools: UnusedTools | None


@dataclass(slots=True, kw_only=True)
class LargePrompt:
    """A conversation's first turn, in which the backend took long to read the system prompt and the tools."""

    turn: int
    tokens: int
    is_counted: bool
    system_tokens: int
    tool_tokens: int
    tools: int
    seconds: float
    is_timed_by_server: bool
    unused_tools: UnusedTools | None


def stored_request(store: Store, turn: Turn) -> Request | None:
    """None if it cannot be read, or holds no prompt."""
    request, _ = read_bodies(store.raw.load_what_is_left(turn.seq, response=False), turn)
    return request if request and request.messages else None


def prompt_of(store: Store, stored: StoredTurn) -> Prompt | None:
    return _Sizer(store).prompt(stored)


def session_prompts(store: Store, turns: Sequence[StoredTurn], calls: list[Call]) -> SessionPrompts:
    sizers, prefills = defaultdict[int, _Sizer](lambda: _Sizer(store)), _prefills(turns)
    main = [one for one in turns if one.turn.role is Role.MAIN]
    totals, by_turn, reads = Sizes(), list[TurnParts](), list[Read]()
    counts = {one.turn.seq: size_of(one.turn) for one in main}
    last: Prompt | None = None
    with_tools: tuple[Request, Prompt] | None = None
    # The last first: its request holds the history of those before it.
    for one in reversed(main):
        turn, sizer = one.turn, sizers[one.turn.conversation]
        if turn.seq == turn.conversation:
            del sizers[turn.seq]
        if not (prompt := sizer.prompt(one)):
            continue
        last = prompt if one is main[-1] else last
        # The latest tools, as the first turn that offered them had them: that is the wait that fewer would shorten.
        is_same = with_tools and prompt.is_counted and with_tools[0].tools.keys() == sizer.request.tools.keys()
        if is_same or (turn.has_tools and not with_tools):
            with_tools = (sizer.request, prompt)
        by_turn.append(TurnParts(one.number, by_part := dict[Part, int]()))
        for part in prompt.parts:
            by_part[part.part] = by_part.get(part.part, 0) + part.tokens
            totals[Key(part.part, part.name)] += part.tokens if turn.reached_backend else 0
        reading = Reading.of(turn, lost_from=_lost_from(one, counts))
        if reading and (read := Read(prompt, reading, turn, prefills[turn.model])).has_fixed_part:
            reads.append(read)
    return SessionPrompts(
        last=last,
        totals=parts_of(totals),
        by_turn=by_turn[::-1],
        unused_tools=with_tools and unused_tools(*with_tools, called_tools(calls, with_tools[0]), reads[::-1]),
    )


def large_prompts(store: Store, turns: Sequence[StoredTurn], calls: list[Call]) -> list[LargePrompt]:
    """It reads only the requests of slow first turns, so every view of a session can afford it."""
    prefills, found = _prefills(turns), []
    for one in _first_answered(turns):
        turn, sizer = one.turn, _Sizer(store)
        if (turn.report.ttft_s or turn.report.duration_s or 0) < _LARGE_S or not (prompt := sizer.prompt(one)):
            continue
        if not (reading := Reading.of(turn, prompt.tokens)):
            continue
        read = Read(prompt, reading, turn, prefills[turn.model])
        seconds = read.prefill.seconds(reading, 0, read.fixed_tokens) or 0
        if read.has_fixed_part and read.fixed_tokens >= _LARGE_TOKENS and seconds >= _LARGE_S:
            called = called_tools(calls, sizer.request)
            large = LargePrompt(
                turn=one.number,
                tokens=prompt.tokens,
                is_counted=prompt.is_counted,
                system_tokens=prompt.tokens_of(Part.SYSTEM),
                tool_tokens=prompt.tokens_of(Part.TOOL),
                tools=len(sizer.request.tools),
                seconds=seconds,
                is_timed_by_server=bool(turn.report.server_timings),
                unused_tools=unused_tools(sizer.request, prompt, called, [read] if prompt.is_counted else []),
            )
            found.append(large)
    return found


def _lost_from(stored: StoredTurn, counts: dict[int, int]) -> int | None:
    """The place in the prompt from which its `cache_lost` says that it was read again."""
    lost = next((one.details.get("lost_tokens") for one in stored.findings if one.kind == "cache_lost"), None)
    before = counts.get(stored.turn.previous or 0)
    return max(0, before - lost) if before and isinstance(lost, int) else None


def _first_answered(turns: Iterable[StoredTurn]) -> Iterable[StoredTurn]:
    first: dict[int, StoredTurn] = {}
    for one in turns:
        has_output = one.turn.report.ttft_s or one.turn.prompt_tokens
        if has_output and one.turn.role in (Role.MAIN, Role.SUBAGENT):
            first.setdefault(one.turn.conversation, one)
    return first.values()


def _prefills(turns: Iterable[StoredTurn]) -> dict[str | None, Prefill]:
    by_model = defaultdict(list)
    for one in turns:
        by_model[one.turn.model].append(one.turn)
    return {model: Prefill(own) for model, own in by_model.items()}


class _Sizer:
    """Sizes the turns of one conversation. It reads a request only where the one read before cannot stand for it."""

    def __init__(self, store: Store) -> None:
        self._store, self._history = store, HistorySizes()
        # Of the request that was read last.
        self.request, self._head, self._head_digests, self._scale = Request(), Sizes(), b"", 0.0

    def prompt(self, stored: StoredTurn) -> Prompt | None:
        turn, counted = stored.turn, Counted.of(stored)
        sizes = self._known(turn)
        if sizes is None or abs(counted.tokens / sizes.total() - self._scale) > _DRIFT * self._scale:
            if not (request := stored_request(self._store, turn)):
                return None
            conversation = Conversation.of(request)
            self.request, self._head = request, head_sizes(request, conversation)
            self._head_digests = conversation.digests[: conversation.preamble * DIGEST_BYTES]
            sizes = joined(self._head, self._history.read(conversation))
            self._scale = counted.tokens / (sizes.total() or 1)
        return estimated_prompt(sizes, counted, forbids_calls=self.request.tool_choice == "none")

    def _known(self, turn: Turn) -> Sizes | None:
        is_alike = turn.has_tools == bool(self.request.tools) and turn.digests.startswith(self._head_digests)
        if not (turn.digests and turn.previous and is_alike and self._head.total()):
            return None
        history = self._history.of(turn.digests[len(self._head_digests) :])
        return None if history is None else joined(self._head, history)
