"""Speed over depth, prompt size, output size and concurrency."""

from captures.jsonio import Json
from captures.store import Store
from captures.wire.reply import Usage
from replay.kinds import Kind
from replay.kinds.sweep.cells import SweepFacts, SweepPlan, batch_rates
from replay.kinds.sweep.receipt import SweepReceipt
from replay.runs import filler
from replay.runs.case_engine import Attempt, BenchEngine, user
from replay.runs.case_engine import BenchPlan as BenchPlan
from replay.runs.filler import MOST_TOKENS as MOST_TOKENS
from replay.runs.rows import PROMPT_CUT
from replay.runs.rows import Result as Result

_INSTRUCTION = "\n\nWrite a very long story from these words."


class SweepEngine(BenchEngine):
    plan: SweepPlan

    def prepare(self, store: Store) -> None:
        super().prepare(store)
        self._calibrations: dict[str, filler.Calibration] = {}
        # Backends that refuse the fields which make a reply go on to its full length.
        self._strict: set[str] = set()

    async def attempt(self, attempt: Attempt) -> None:
        cell, calibration = self.plan.cells[attempt.unit.source], await self._calibration(attempt)
        count = calibration.words_for(cell.depth + cell.prompt)
        in_depth = min(count, round(cell.depth / calibration.tokens_a_word))
        bodies = []
        for stream in range(cell.concurrency):
            text = filler.words(count, seed=attempt.unit.repeat * 10_000 + stream).split(" ")
            start = filler.nonce() + " ".join(text[:in_depth])
            if self.plan.cache == "warm" and in_depth:
                await attempt.ask_aside([user(start)], max_tokens=1)
            prompt = " ".join([start, *text[in_depth:]]) + _INSTRUCTION
            bodies.append(attempt.body([user(prompt)], **self._output(attempt.backend, cell.output)))
        batch = await attempt.ask_together(bodies)
        fault = next((turn.failure for turn in batch if turn.failure), None)
        for cut in (turn for turn in batch if calibration.was_cut(turn.reply.usage, count)):
            cut.row.findings.setdefault(PROMPT_CUT, 1)
            sizes = f"{cut.row.prompt_tokens:,} tokens of {cell.depth + cell.prompt:,}"
            fault = fault or (PROMPT_CUT, f"the backend read {sizes}. {self.server_of(attempt).remedies.context}")
        for row in attempt.result.requests:
            if calibration.is_miscounted or (self.plan.cache == "warm" and in_depth and row.cached_tokens is None):
                row.prefill_tok_s = None
            row.decode_is_estimate |= calibration.is_miscounted
        attempt.result.decide(*fault or ())
        attempt.result.facts = SweepFacts(calibration=calibration) | ({} if fault else batch_rates(batch))

    def _output(self, backend: str, tokens: int) -> Json:
        exact = {} if backend in self._strict else {"ignore_eos": True, "min_tokens": tokens}
        return {"max_tokens": tokens, **exact}

    async def _calibration(self, attempt: Attempt) -> filler.Calibration:
        backend = attempt.backend

        async def ask(count: int) -> Usage:
            messages = [user(f"{filler.nonce()} {filler.words(count)}{_INSTRUCTION}")]
            turn = await attempt.ask_aside(messages, **self._output(backend, 1))
            if turn.exchange.status in (400, 422) and not turn.exchange.stop and backend not in self._strict:
                self._strict.add(backend)
                return await ask(count)
            return turn.reply.usage

        if backend not in self._calibrations:
            self._calibrations[backend] = await filler.calibrate(ask)
        return self._calibrations[backend]


KIND = Kind("bench sweep", SweepPlan, SweepEngine, SweepReceipt)
