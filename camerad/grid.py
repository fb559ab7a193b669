"""The 20 Hz grid of ticks, and which source pictures fall on it."""

from messaging import TICK_NS

# Wide enough for 15 fps to fill every tick; narrow enough for one frame lost at 20 fps to leave a gap.
REACH_NS = TICK_NS * 3 // 4
# At 25, 30 and 50 fps some ticks lie midway between two pictures. Always taking the same side keeps 200 ms pairs exact.
TIE_BREAK_NS = 2_000_000
JITTER_NS = 5_000_000
FOLLOW_GAIN = 0.1
MAX_NUDGE_NS = TICK_NS // 20


class TickGrid:
    """Gives each tick its nearest picture. Offer the pictures in order of time.

    With `follow`, the grid drifts gently towards the pictures. A camera's 20 fps is never exactly ours, and a rigid
    grid would sooner or later fall midway between its frames, where jitter alone skips and repeats them.
    """

    def __init__(self, origin: int, *, follow: bool) -> None:
        self._origin = origin
        self._follow = follow
        self._next_tick = 0

    def claim(self, time: int, next_time: int) -> range:
        """The unfilled ticks to which the picture at `time` is nearest, given when the next picture comes."""
        latest = min((time + next_time) // 2 + TIE_BREAK_NS, time + REACH_NS)
        return self._fill(time, (latest - self._origin) // TICK_NS)

    def claim_one(self, time: int, period: int) -> int | None:
        """For a live picture, which serves one tick at most. Waiting to see the next one would make it late."""
        latest = time + min(period, TICK_NS) // 2 + TIE_BREAK_NS
        if abs(self._origin + self._next_tick * TICK_NS - time) <= min(period, TICK_NS) // 2 + JITTER_NS:
            latest = min(latest, self._origin + self._next_tick * TICK_NS)  # never jump over a tick that it can fill
        ticks = self._fill(time, (latest - self._origin) // TICK_NS)
        return ticks[-1] if ticks else None

    def _fill(self, time: int, last_tick: int) -> range:
        first_within_reach = -((self._origin - time + REACH_NS) // TICK_NS)
        ticks = range(max(self._next_tick, first_within_reach), last_tick + 1)
        if ticks:
            self._next_tick = ticks.stop
            if self._follow:
                error = time - (self._origin + last_tick * TICK_NS)
                self._origin += max(-MAX_NUDGE_NS, min(round(error * FOLLOW_GAIN), MAX_NUDGE_NS))
        return ticks
