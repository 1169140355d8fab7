"""Today's code beside the released commit's, which runs on today's tables."""

from collections.abc import Iterator

from bench import drain, intake, latency
from bench.rig import Figure, Rig
from tests.support.released import COMMIT


def rates(rig: Rig) -> Iterator[Figure]:
    for name, work in (("drain", drain), ("emit singly", intake)):
        ours, theirs, share = rig.in_rounds(
            lambda is_ours, work=work: work.rounds(rig, is_released=not is_ours)
        )
        measured = f"{ours:,.0f}/s against {theirs:,.0f}/s, {share:.0%}"
        yield Figure(f"{name}, beside {COMMIT}", measured, "100%", share >= 1)


def delays(rig: Rig) -> Iterator[Figure]:
    figures = rig.in_turn(lambda is_ours: latency.once(rig, is_released=not is_ours))
    for name, (ours, theirs, share) in zip(("p50", "p99"), figures, strict=True):
        measured = f"{ours:.1f} ms against {theirs:.1f} ms, {share:.0%}"
        yield Figure(f"emit to arrival at 200/s beside {COMMIT}, {name}", measured, "50%", share <= 0.5)
