"""A short record of when permits were accepted: fine for the recent past, coarse for the distant."""

from itertools import pairwise

from msgspec import Struct

_MOST_MARKS = 10


class Mark(Struct, frozen=True, array_like=True):
    """The count of accepted permits at a moment."""

    at: float = 0.0
    count: float = 0

    def rate_to(self, later: "Mark") -> float:
        return max(1, later.count - self.count) / max(later.at - self.at, 1e-3)


Trail = tuple[Mark, ...]


def extended(trail: Trail, here: Mark) -> Trail:
    """With one more mark. Where that makes too many, the one goes that says least for its age."""
    trail = (*trail, here)
    if len(trail) <= _MOST_MARKS:
        return trail
    spare = min(
        range(1, len(trail) - 1),
        key=lambda n: (trail[n + 1].count - trail[n - 1].count) / max(1, here.count - trail[n - 1].count),
    )
    return trail[:spare] + trail[spare + 1 :]


def back(trail: Trail, end: Mark, permits: float, seconds: float) -> Mark:
    """The latest point that is both so many permits and so many seconds before `end`, or else the first."""
    count, at = end.count - permits, end.at - seconds
    for later, earlier in pairwise([end, *(mark for mark in reversed(trail) if mark.at < end.at)]):
        if earlier.count <= count and earlier.at <= at:
            counted, lasted = later.count - earlier.count, later.at - earlier.at
            share = min(
                (count - earlier.count) / max(counted, 1e-9), (at - earlier.at) / max(lasted, 1e-9), 1
            )
            return Mark(earlier.at + share * lasted, earlier.count + share * counted)
    return trail[0] if trail else end
