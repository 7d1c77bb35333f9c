"""Prometheus metrics. Every label takes its values from a fixed list, except `model`, which is capped."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from captures.agents.base import Role
from captures.checks.finding import KINDS
from captures.sample import Sample
from captures.sessions.cache.causes import LossCause
from captures.sessions.limits import CUT_CODES, NO_COUNT, NO_TEMPERATURE, SESSION_CODES
from captures.sessions.records import CallStatus, Outcome
from proxy.metrics.summary import Summary

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_MODELS = 20
_SOURCE = ("backend", "model")

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 200, 300, 600)
_PER_TOKEN = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 5, 60, 600)
_LAGS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2)
# The metric, its meaning, the sample's field, and what that is divided by.
_HOST = (
    ("host_cpu_ratio", "Share of processor time in use.", "cpu_percent", 100),
    ("host_memory_used_bytes", "Memory in use.", "memory_used_bytes", 1),
    ("host_memory_size_bytes", "All memory.", "memory_total_bytes", 1),
    ("host_swap_used_bytes", "Swap in use.", "swap_used_bytes", 1),
    ("host_disk_read_bytes_per_second", "Reads from all disks.", "disk_read_bytes_s", 1),
    ("host_disk_written_bytes_per_second", "Writes to all disks.", "disk_write_bytes_s", 1),
    ("host_disk_free_bytes", "Free space on the disk that holds the captures.", "disk_free_bytes", 1),
)
_GPU = (
    ("gpu_utilisation_ratio", "Share of time in which the GPU ran a kernel.", "utilisation_percent", 100),
    ("gpu_memory_used_bytes", "GPU memory in use.", "memory_used_bytes", 1),
    ("gpu_memory_size_bytes", "All GPU memory.", "memory_total_bytes", 1),
    ("gpu_temperature_celsius", "Temperature of the GPU's die.", "temperature_c", 1),
    ("gpu_power_watts", "Power that the GPU draws.", "power_w", 1),
    ("gpu_energy_joules", "Energy used since the driver was loaded.", "energy_j", 1),
)
# For a reading, each label that qualifies it, and the field that says whether the label applies.
_QUALIFIERS = {
    "memory_used_bytes": {"shared": "is_memory_shared"},
    "memory_total_bytes": {"shared": "is_memory_shared"},
    "power_w": {"includes_cpu": "power_includes_cpu", "estimate": "power_is_estimate"},
}


class Metrics:
    def __init__(self, backends: Iterable[str] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self.machine = MachineCollector()
        self._registry.register(self.machine)
        self._models: set[tuple[str, str]] = set()
        # `labels` checks its values and takes a lock each time, which was most of the cost of counting a turn.
        self._series = cache(lambda metric, *values: metric.labels(*values))
        counter = partial(Counter, namespace="tachograph", registry=self._registry)
        gauge = partial(Gauge, namespace="tachograph", registry=self._registry)
        histogram = partial(Histogram, namespace="tachograph", registry=self._registry, buckets=_WAITS)

        self._requests = counter("requests", "Inference requests that have ended.", [*_SOURCE, "role", "outcome"])
        self._outcomes = counter("outcomes", "Ended inference requests, counted from zero.", ["backend", "outcome"])
        self._tokens = counter("tokens", "Tokens that the backend reported.", [*_SOURCE, "type"])
        self._calls = counter("tool_calls", "Tool calls in finished replies.", [*_SOURCE, "valid"])
        self._results = counter("tool_results", "Tool calls whose status is settled.", ["status"])
        self._findings = counter("findings", "Findings of the checks.", ["kind"])
        self._ttft = histogram("ttft_seconds", "Time to the first token of main turns.", _SOURCE)
        self._per_token = histogram(
            "time_per_token_seconds", "Mean decode time a token of main turns.", _SOURCE, buckets=_PER_TOKEN
        )
        self._duration = histogram("request_duration_seconds", "Duration of main turns.", _SOURCE)
        self._load = counter("model_load_seconds", "Time in which a backend said that it loaded a model.", _SOURCE)
        self._cache_lost = counter(
            "cache_lost_seconds", "Time spent reading prompts again.", ["backend", "cause", "estimate"]
        )
        self._suspect = counter("suspect_turns", "Main turns left out of the histograms for suspect times.", _SOURCE)

        self.in_flight = gauge("requests_in_flight", "Inference requests that are open.")
        self.stops = counter("stops", "Requests that a guard cut or refused.", ["code"])
        self.refusals = counter(
            "refusals", "Requests refused for their size or their sender, or for lack of room.", ["status"]
        )
        self.unguarded = counter("unguarded_requests", "Requests let through without their session's earlier counts.")
        self.loop_lag = histogram("event_loop_lag_seconds", "How late the event loop runs.", buckets=_LAGS)
        self.recording = gauge("recorder_up", "1 while exchanges are being stored.")
        self.backlog = gauge("recorder_backlog_exchanges", "Ended exchanges that are not stored yet.")
        self.backlog_bytes = gauge("recorder_backlog_bytes", "Memory held by exchanges that the journal has not taken.")
        self.journal_bytes = gauge("recorder_journal_bytes", "Disk held by this proxy's exchanges in the journal.")
        self.failures = counter("recorder_failures", "Failures of recording.", ["cause"])
        self.dropped = counter("recorder_dropped_exchanges", "Exchanges that were relayed and could not be stored.")
        self.spans = counter("spans", "Turns handed to tracing, by what became of their spans.", ["result"])

        # A series that first appears with the value 1 gives Prometheus no increase to alert on.
        for kind in KINDS:
            self._findings.labels(kind)
        for code in (*CUT_CODES, *SESSION_CODES, NO_COUNT, NO_TEMPERATURE):
            self.stops.labels(code)
        for cause in ("crash", "hang", "store", "analysis"):
            self.failures.labels(cause)
        for status in CallStatus:
            self._results.labels(status)
        for backend in backends:
            for outcome in (outcome for outcome in Outcome if outcome is not Outcome.NO_REPLY):
                self._outcomes.labels(backend, outcome)
            for cause, is_estimate in product(LossCause, ("false", "true")):
                self._cache_lost.labels(backend, cause, is_estimate)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def count(self, turn: Summary) -> None:
        source = self._source_of(turn)
        self._series(self._requests, *source, turn.role, turn.outcome).inc()
        self._series(self._outcomes, turn.backend, turn.outcome).inc()
        reported = {"prompt": turn.prompt_tokens, "completion": turn.completion_tokens, "cached": turn.cached_tokens}
        for kind, tokens in reported.items():
            if tokens:
                self._series(self._tokens, *source, kind).inc(tokens)
        for _, is_valid in turn.calls:
            self._series(self._calls, *source, str(is_valid).lower()).inc()
        for status in turn.settled:
            self._series(self._results, status).inc()
        for finding in turn.findings:
            self._series(self._findings, finding.kind).inc()
            if finding.kind == "cache_lost" and (lost_s := finding.details["lost_s"]):
                cause, is_estimate = finding.details["cause"], str(finding.details["is_estimate"]).lower()
                self._series(self._cache_lost, turn.backend, cause, is_estimate).inc(lost_s)
        if turn.analysis_failed:
            self._series(self.failures, "analysis").inc()
        if turn.load_s and not turn.suspect:
            self._series(self._load, *source).inc(turn.load_s)
        if turn.role == Role.MAIN and turn.reached_backend:
            self._count_times(turn, source)

    def _count_times(self, turn: Summary, source: tuple[str, str]) -> None:
        self._series(self._suspect, *source).inc(bool(turn.suspect))
        per_token = 1 / turn.decode_tok_s if turn.decode_tok_s else None
        times = {self._ttft: turn.ttft_s, self._per_token: per_token, self._duration: turn.duration_s}
        for histogram, value in times.items():
            if value is not None and math.isfinite(value):
                series = self._series(histogram, *source)
                if not turn.suspect:
                    series.observe(value)

    def _source_of(self, turn: Summary) -> tuple[str, str]:
        source = (turn.backend, (turn.model or "unknown")[:100])
        # Only a model that the backend has served earns a label, so that typos do not use them up.
        if turn.outcome == Outcome.OK and len(self._models) < MAX_MODELS:
            self._models.add(source)
        return source if source in self._models else (turn.backend, "other")


class MachineCollector(Collector):
    """The latest sample. A reading that is not available has no series."""

    def __init__(self) -> None:
        self._sample: Sample | None = None

    def take(self, sample: Sample) -> None:
        # An extra sample between two regular ones has no rates, and must not blank them.
        if self._sample and sample.cpu_percent is None:
            self._sample.gpus = sample.gpus
        else:
            self._sample = replace(sample)

    def collect(self) -> Iterator[Metric]:
        if self._sample is None:
            return
        for name, meaning, field, unit in _HOST:
            if (value := getattr(self._sample, field)) is not None:
                yield GaugeMetricFamily(f"tachograph_{name}", meaning, value / unit)
        for name, meaning, field, unit in _GPU:
            kind = CounterMetricFamily if field == "energy_j" else GaugeMetricFamily
            family = kind(f"tachograph_{name}", meaning, labels=["gpu"])
            for gpu in self._sample.gpus:
                if (value := getattr(gpu, field)) is not None:
                    family.add_metric([str(gpu.index)], value / unit)
                    marks = _QUALIFIERS.get(field, {})
                    family.samples[-1].labels.update({name: "true" for name in marks if getattr(gpu, marks[name])})
            if family.samples:
                yield family
        meaning = "1 while its clocks are held down."
        throttled = GaugeMetricFamily("tachograph_gpu_throttled", meaning, labels=["gpu", "cause"])
        for gpu in self._sample.gpus:
            for cause in ("thermal", "power", "hardware") if gpu.throttling is not None else ():
                throttled.add_metric([str(gpu.index), cause], cause in (gpu.throttling or ()))
        if throttled.samples:
            yield throttled
