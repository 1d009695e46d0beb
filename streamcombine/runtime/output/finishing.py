"""Making the results of a whole run, on threads where that is worth it."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from streamcombine.core.crew import Crew
from streamcombine.plan.job import Job
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.threads import on_thread

_BATCHES_ON_THE_LOOP = 4


async def finish_all(batches: Sequence[ResultBatch[Any, Any]], job: Job) -> None:
    """For batches whose finishing the outbox deferred."""
    if len(batches) <= _BATCHES_ON_THE_LOOP and all(batch.is_brief for batch in batches):
        for batch in batches:
            batch.finish()
        return
    is_wanted = True

    def finish_on_threads() -> None:
        with closing(Crew(job.crew.size)) as crew:
            crew.map(lambda batch: is_wanted and batch.finish(), batches)

    try:
        await on_thread(finish_on_threads)
    finally:
        is_wanted = False
