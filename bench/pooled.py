"""What PgBouncer in transaction mode costs. It shares the cores with everything else."""

import shutil
from collections.abc import Iterator

from bench import drain, intake
from bench.rig import Figure, Rig
from tests.support.plumbing import PgBouncer


def beside_direct(rig: Rig) -> Iterator[Figure]:
    if not shutil.which("pgbouncer"):
        yield Figure("behind PgBouncer", "not measured: it is not installed")
        return

    with PgBouncer(rig.postgres.port) as pooler:
        for name, work in (("drain", drain), ("emit singly", intake)):
            pooled, _, share = rig.in_rounds(
                lambda is_on, work=work: work.rounds(rig, pooler=pooler if is_on else None)
            )
            measured = f"{pooled:,.0f}/s, {share:.0%} of the direct rate"
            yield Figure(f"{name}, behind PgBouncer", measured, "85%", share >= 0.85)
