"""What changed in a request since an earlier one, as a short diff."""

from dataclasses import dataclass

from captures.edits import common_chars
from captures.masking import MASK, Masker
from captures.output import sections as ui
from captures.output.text import listed
from captures.prompts.stored import stored_request
from captures.session_secrets import learn_exchange
from captures.sessions.changes import How, Part, first_change
from captures.sessions.records import Turn
from captures.store import Store
from captures.wire.reply import Reply

# How many characters are shown before the first that differs, and from it on.
_BEFORE, _AFTER = 24, 44
_VISIBLE = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\"}


@dataclass(slots=True)
class RequestDiff:
    part: Part
    how: How
    # The number of the message in the later request.
    index: int | None
    # The name of the tool, or the role of the message.
    name: str | None
    # One line each, around the first character that differs.
    before: str | None
    after: str | None

    @property
    def place(self) -> str:
        message = listed([f"message {self.index}", self.name and f"({self.name})"], " ")
        if self.part == "tools":
            return listed(["the definition of", self.name or "a tool"], " ") if self.how == "edited" else "the tools"
        return {"model": "the model", "history": message, "reasoning": f"the reasoning of {message}"}[self.part]

    @property
    def lines(self) -> list[str]:
        """Empty once `--redact` has taken the text."""
        if self.before is None:
            return []
        if self.before == self.after:
            return [f"both: {self.before}", "The difference is inside what is masked."]
        return [f"was: {self.before}", f"now: {self.after}"]


def request_diff(store: Store, earlier: Turn, later: Turn, masker: Masker | None) -> RequestDiff | None:
    """None if `later` only goes on from `earlier`, or if either request cannot be read."""
    old, new = stored_request(store, earlier), stored_request(store, later)
    if not (old and new and (change := first_change(old, new))):
        return None
    before, after = change.before, change.after
    if masker:
        # Before the cut, which could leave a credential that nothing recognises.
        for turn in (earlier, later):
            learn_exchange(masker, store.raw.read(turn.seq, response=False)[0], Reply())
        before, after = masker.text(before), masker.text(after)
    same = max(0, before.find(MASK)) if before == after else common_chars(before, after)
    # Spaces are marked only where they may be the difference.
    is_spacing = any(text[same : same + 1] == " " for text in (before, after))
    shown = (_excerpt(text, same, mark_spaces=is_spacing) for text in (before, after))
    return RequestDiff(change.part, change.how, change.index, change.name or None, *shown)


def diff_section(diff: RequestDiff | None) -> ui.Section:
    blocks: list[ui.Block] = [ui.Quote("\n".join(diff.lines), diff.place)] if diff else []
    return ui.Section("change", "What changed since the turn before", blocks)


def _excerpt(text: str, at: int, *, mark_spaces: bool) -> str:
    start, end = max(0, at - _BEFORE), at + _AFTER
    shown = "".join(map(_visible, text[start:end]))
    if mark_spaces or "  " in shown:
        shown = shown.replace(" ", "·")
    return ("…" if start else "") + (shown or "(nothing)") + ("…" if text[end:] else "")


def _visible(character: str) -> str:
    return _VISIBLE.get(character) or (character if character.isprintable() else ascii(character)[1:-1])
