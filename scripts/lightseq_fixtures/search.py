"""LightSeq's decoding rules, written plainly from their description and sharing nothing with xfrun.

Each search also returns the smallest difference that decided anything, so that inputs on which
rounding could change the result can be left out.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

# The log-probabilities of the token that follows the ids generated so far.
Step = Callable[[tuple[int, ...]], list[float]]


class Beam(NamedTuple):
    ids: tuple[int, ...] = ()
    logprob: float = 0
    score: float = 0
    finished: bool = False

    def record(self) -> dict[str, Any]:
        return {"ids": list(self.ids), "finished": self.finished, "score": round(self.score, 5)}


def smallest_gap(descending: list[float]) -> float:
    return min((a - b for a, b in zip(descending, descending[1:])), default=math.inf)


def offers(step: Step, beam: Beam, end: int, alpha: float) -> list[Beam]:
    """A beam's candidates, best first."""
    if beam.finished:
        return [beam]
    factor = ((len(beam.ids) + 6) / 6) ** -alpha if alpha >= 0 else 1
    totals = [beam.logprob + logprob for logprob in step(beam.ids)]
    made = [Beam((*beam.ids, t), total, total * factor, t == end) for t, total in enumerate(totals)]
    return sorted(made, key=lambda candidate: -candidate.score)


def beam_search(
    step: Step, width: int, steps: int, end: int, alpha: float, diversity: float = 0
) -> tuple[list[Beam], float]:
    beams, gap = [Beam()], math.inf
    for _ in range(steps):
        ranked = []
        for beam in beams:
            own = offers(step, beam, end, alpha)
            ranked += [(x.score - diversity * rank, x) for rank, x in enumerate(own, 1)]
            if diversity:
                gap = min(gap, smallest_gap([x.score for x in own[: width + 1]]))
        ranked.sort(key=lambda pair: -pair[0])
        gap = min(gap, smallest_gap([key for key, _ in ranked[: width + 1]]))
        beams = [candidate for _, candidate in ranked[:width]]
        if all(beam.finished for beam in beams):
            break
    return beams, gap


def greedy_from_best(step: Step, width: int, steps: int, end: int) -> tuple[list[Beam], float]:
    """`topk_greedy`, and with a width of 1 plain greedy search."""
    beams, gap = beam_search(step, width, 1, end, -1)
    for _ in range(steps - 1):
        choices = [offers(step, beam, end, -1) for beam in beams]
        gap = min(gap, *(smallest_gap([x.score for x in own[:2]]) for own in choices))
        beams = [own[0] for own in choices]
    return beams, gap
