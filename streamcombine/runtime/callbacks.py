"""Calling users' callbacks, plain or async, and knowing when a call comes from inside one."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from streamcombine.core.records import blamed
from streamcombine.errors import RunStateError, StreamCombineError
from streamcombine.runtime.tasks import STOP_SECONDS
from streamcombine.wording import log

_current_call: ContextVar[object] = ContextVar("streamcombine_callback", default=None)


class Callbacks:
    def __init__(self) -> None:
        # A task that a callback started inherits its mark, which must not outlive the call.
        self._open_calls: set[object] = set()
        self._closing: asyncio.Timeout | None = None
        self._is_limited = False

    async def call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        mark = object()
        self._open_calls.add(mark)
        token = _current_call.set(mark)
        try:
            outcome = function(*arguments)
            return await outcome if inspect.isawaitable(outcome) else outcome
        except StreamCombineError:
            raise
        except Exception as error:
            raise blamed(error, name)  # noqa: B904
        finally:
            _current_call.reset(token)
            self._open_calls.discard(mark)

    async def close(self, name: str, close: Callable[[], Awaitable[object]]) -> None:
        """Await a last call into a user's code. After `limit_closing`, give up on one that takes too long."""
        limit = self._closing = asyncio.timeout(STOP_SECONDS if self._is_limited else None)
        try:
            async with limit:
                await close()
        except TimeoutError:
            if not limit.expired():
                raise
            log.warning("%s was still busy %g s after the run was cancelled", name, STOP_SECONDS)
        finally:
            self._closing = None

    def limit_closing(self) -> None:
        """The run's caller was cancelled, and must not be held for ever."""
        if not self._is_limited and self._closing is not None:
            self._closing.reschedule(asyncio.get_running_loop().time() + STOP_SECONDS)
        self._is_limited = True

    def refuse_reentry(self, method: str) -> None:
        if _current_call.get() in self._open_calls:
            raise RunStateError(
                f"{method}() cannot be called from the run's own sink or callbacks, "
                "since it would wait for them"
            )
