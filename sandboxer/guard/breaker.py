"""Stops everything once blocks come thick and fast."""

from collections import deque
from typing import Literal

State = Literal["closed", "open", "half-open"]


class CircuitBreaker:
    """Opens at `threshold` blocks within `window` seconds. After `cooldown` seconds it is
    half-open, and the next step closes it or opens it again.

    Allowed steps do not wipe the count, so harmless ones in between hide nothing.
    """

    def __init__(self, threshold: int = 5, window: float = 300, cooldown: float = 30) -> None:
        if threshold < 1 or window <= 0 or cooldown < 0:
            raise ValueError("threshold and window must be positive, and cooldown not negative")
        self.threshold, self.window, self.cooldown = threshold, window, cooldown
        self._blocks: deque[float] = deque(maxlen=threshold)
        self._opened: float | None = None

    def state(self, now: float) -> State:
        if self._opened is None:
            return "closed"
        return "open" if now - self._opened < self.cooldown else "half-open"

    def record(self, blocked: bool, now: float) -> None:
        state = self.state(now)
        if state == "half-open":
            self._blocks.clear()
            self._opened = now if blocked else None
        elif state == "closed" and blocked:
            self._blocks.append(now)
            if len(self._blocks) == self.threshold and now - self._blocks[0] <= self.window:
                self._opened = now

    def reset(self) -> None:
        self._blocks.clear()
        self._opened = None
