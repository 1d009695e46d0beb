"""Making the results of a whole run, on threads where that is worth it."""

import asyncio
from collections.abc import Sequence
from typing import Any

from streamcombine.plan.job import Job
from streamcombine.runtime.output.results import ResultBatch
from streamcombine.runtime.tasks import Pacer
from streamcombine.runtime.threads import Threads


async def finish_all(batches: Sequence[ResultBatch[Any, Any]], job: Job) -> None:
    threads, pacer, calls = Threads(job.crew.size), Pacer(), []
    try:
        for batch in batches:
            if job.finishes_in_bulk and batch.is_bulky:
                calls.append(asyncio.wrap_future(threads.start(batch.finish)))
            else:
                batch.finish()
            await pacer.give_turn()
        await asyncio.gather(*calls)
    finally:
        for call in calls:
            call.cancel()
        await threads.close(seconds=0)
