"""Calling users' callbacks, plain or async, and knowing when a call comes from inside one."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from streamcombine.core.records import blamed
from streamcombine.errors import RunStateError, StreamCombineError

_PARTING_SECONDS = 5.0

_current_call: ContextVar[object] = ContextVar("streamcombine_callback", default=None)


class Callbacks:
    def __init__(self) -> None:
        # A task that a callback started inherits its mark, which must not outlive the call.
        self._open_calls: set[object] = set()
        self._parting: asyncio.Timeout | None = None
        self._is_patient = True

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

    async def part_with(self, name: str, close: Callable[[], Awaitable[object]]) -> None:
        """Await a last call into a user's code, which must not hold a cancelled caller for ever."""
        limit = self._parting = asyncio.timeout(None if self._is_patient else _PARTING_SECONDS)
        try:
            async with limit:
                await close()
        except TimeoutError:
            if not limit.expired():
                raise
            logging.getLogger("streamcombine").warning(
                "%s was still busy %g s after the run was cancelled", name, _PARTING_SECONDS
            )
        finally:
            self._parting = None

    def lose_patience(self) -> None:
        if self._is_patient and self._parting is not None:
            self._parting.reschedule(asyncio.get_running_loop().time() + _PARTING_SECONDS)
        self._is_patient = False

    def refuse_reentry(self, method: str) -> None:
        if _current_call.get() in self._open_calls:
            raise RunStateError(
                f"{method}() cannot be called from the run's own sink or callbacks, "
                "since it would wait for them"
            )
