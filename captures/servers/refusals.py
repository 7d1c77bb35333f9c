"""What a backend's error is about. Servers borrow each other's words, so one table serves them all."""

import re
from enum import StrEnum


class Problem(StrEnum):
    UNREACHABLE = "unreachable"
    NO_ANSWER = "no_answer"
    # The request's `max_tokens` is too large by itself, or beside a prompt that would fit.
    OUTPUT_LIMIT = "output_limit"
    CONTEXT = "context"
    MEMORY = "memory"
    CRASH = "crash"
    TOOLS = "tools"
    THINKING = "thinking"
    SCHEMA = "schema"
    CALL_PARSER = "call_parser"
    TEMPLATE = "template"
    LOADING = "loading"
    MODEL = "model"
    KEY = "key"
    BUSY = "busy"
    GATEWAY = "gateway"
    ROUTE = "route"
    FIELD = "field"


# The first that matches holds, so words come before statuses.
_SIGNS = {
    Problem.UNREACHABLE: r"\Acannot reach the backend at ",
    Problem.NO_ANSWER: r"\Agot no reply from the backend at ",
    Problem.OUTPUT_LIMIT: r"max_(?:completion_|new_|output_)?tokens\b.{0,60}(?:too large|greater than|exceed|at most)",
    Problem.MEMORY: r"out of memory|\boom\b|more system memory|(?:failed|unable) to allocate|cudamalloc"
    r"|insufficient (?:system )?(?:memory|resources)|not enough memory",
    Problem.CONTEXT: r"context[ _](?:size|length|window)|maximum (?:model|context) length|max_model_len|\bn_ctx\b"
    r"|(?:prompt|input) is too long|context (?:overflow|shift)|too many tokens",
    Problem.CRASH: r"runner (?:process )?(?:has|no longer)|model has crashed|engine ?(?:core|dead)|cuda error"
    r"|exited (?:prematurely|unexpectedly)|segmentation fault",
    Problem.TOOLS: r"not support (?:tool|function)|tools?\b.{0,40}(?:not supported|requires? --)|--tool-call-parser",
    Problem.THINKING: r"not support (?:thinking|reasoning)",
    Problem.SCHEMA: r"grammar|schema conversion|unrecognized schema|invalid (?:json )?schema",
    Problem.CALL_PARSER: r"(?:error parsing|failed to parse) (?:the )?(?:tool|function|input at)|invalid diff",
    Problem.TEMPLATE: r"jinja|template|roles must alternate|system message must be|assistant messages at the end",
    Problem.LOADING: r"loading model|model is (?:still )?loading",
    Problem.MODEL: r"model\b.{0,200}(?:not found|not exist)|model_not_found|no models? (?:is |are )?loaded"
    r"|(?:unknown|invalid) model|could not find real modelid",
    Problem.KEY: r"\AHTTP 40[13]\b|api[ _]key",
    Problem.BUSY: r"\AHTTP 429\b|server (?:is )?busy|overloaded|no slot|queue is full",
    Problem.GATEWAY: r"\AHTTP 5(?:02|04|24)\b",
    Problem.ROUTE: r"\AHTTP (?:30\d|40[45])\b",
    Problem.FIELD: r"\(param: |(?:unsupported|unknown|unrecognized) (?:param|field|request argument)|extra inputs",
}
_PATTERNS = {problem: re.compile(signs, re.IGNORECASE) for problem, signs in _SIGNS.items()}
_SIZES = re.compile(
    r"context length (?:is|of) (\d{1,9}) tokens.{0,120}?"
    r"(?:(\d{1,9}) (?:tokens )?(?:in the|from the input) messages|at least (\d{1,9}) input tokens)"
)


def problem_in(error: str) -> Problem | None:
    """`error` is a turn's, which starts with the HTTP status if that is one of failure."""
    sizes = _SIZES.search(error)
    # With half the context still free, it is the room kept for the reply that does not fit.
    if sizes and int(sizes[2] or sizes[3]) < int(sizes[1]) / 2:
        return Problem.OUTPUT_LIMIT
    return next((problem for problem, pattern in _PATTERNS.items() if pattern.search(error)), None)
