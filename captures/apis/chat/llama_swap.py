"""llama-swap, which stands before other servers and loads a model when it is asked for."""

from captures.jsonio import Json
from captures.wire.reply import Load, Reply

_RULE = "━━━━━"
# Older versions report a model that does not start in the notice itself.
_FAILURE = "Unable to swap model"


class LoadingNotice:
    """With `sendLoadingState`, a stream opens with a notice between two rules, sent as reasoning. No model wrote it."""

    def __init__(self, reply: Reply) -> None:
        self.is_over = False
        self._reply, self._rules = reply, 0

    def takes(self, event: Json, at_ns: int) -> bool:
        """Whether the event is part of the notice, which is noted in the reply. Ask for each event, until `is_over`."""
        match event:
            case {"choices": [{"delta": {"reasoning_content": str(text), **others}}]} if not event.get("id"):
                if not (others.get("content") or others.get("tool_calls")) and self._take(text, at_ns):
                    return True
        if self._reply.load:
            # It had no closing rule, and the model has taken over.
            self._reply.load = self._reply.load._replace(is_done=True)
        self.is_over = True
        return False

    def _take(self, text: str, at_ns: int) -> bool:
        if self._rules and text.startswith(_FAILURE):
            self._reply.error = text.strip()
        elif self._rules == 1 or (self._rules == 0 and text.startswith(_RULE)):
            self._rules += text.count(_RULE)
            self._reply.load = Load(at_ns, self._rules > 1)
        else:
            return bool(self._rules) and not text.strip()
        return True
