"""The token bucket behind every limit of the mocks."""

import time

MINUTE_S = 60


class Bucket:
    """Starts full, and gains its capacity each minute. A late charge can overdraw it."""

    def __init__(self, per_minute: int) -> None:
        self.capacity = per_minute
        self._seconds_each = MINUTE_S / per_minute
        self._full_at = 0.0

    def until_full_s(self) -> float:
        return max(0.0, self._full_at - time.monotonic())

    def remaining(self) -> int:
        return max(0, int(self.capacity - self.until_full_s() / self._seconds_each))

    def until_fits_s(self, cost: int) -> float:
        return max(0.0, self.until_full_s() - (self.capacity - cost) * self._seconds_each)

    def charge(self, cost: int) -> None:
        self._full_at = max(self._full_at, time.monotonic()) + cost * self._seconds_each
