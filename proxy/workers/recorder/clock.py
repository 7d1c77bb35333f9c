"""Stamps a proxy's requests so that their order and distance survive a change of the wall clock."""

import time

from captures.exchange import Exchange

# Unlike `time.monotonic`, it runs on while the machine sleeps. On macOS, CLOCK_MONOTONIC is the one that does.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
# Less than this is the gap between two readings, and no step of the clock.
_STEP_S = 0.05
_TICK_S = 1e-6


def uptime_s() -> float:
    return time.clock_gettime(_UPTIME)


class SteadyClock:
    """Stamps requests so that their order and distance survive a change of the wall clock.

    It follows that clock forwards, and runs on at its own pace when that is set back.
    """

    def __init__(self, proxy: str) -> None:
        self._proxy = proxy
        self._offset_s = self._last = 0.0

    def stamp(self, exchange: Exchange) -> None:
        uptime, now = uptime_s(), time.time()
        if now - uptime > self._offset_s - _STEP_S:
            self._offset_s, steady = now - uptime, now
        else:
            steady = uptime + self._offset_s
        self._last = max(steady, self._last + _TICK_S)
        # A request that has waited for memory began before that wait, and takes its place in the order after it.
        held_s = exchange.held_ns / 1e9
        exchange.started_at, exchange.clock, exchange.uptime_s = now - held_s, self._proxy, round(uptime - held_s, 6)
        exchange.steady_at = None if self._last == exchange.started_at else self._last
