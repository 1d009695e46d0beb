"""Calling users' callbacks, plain or async, and knowing when a call comes from inside one."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from streamcombine.core.records import blamed
from streamcombine.errors import RunStateError, StreamCombineError

_current_call: ContextVar[object] = ContextVar("streamcombine_callback", default=None)


class Callbacks:
    def __init__(self) -> None:
        # A task that a callback started inherits its mark, which must not outlive the call.
        self._open_calls: set[object] = set()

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

    def refuse_reentry(self, method: str) -> None:
        if _current_call.get() in self._open_calls:
            raise RunStateError(
                f"{method}() cannot be called from the run's own sink or callbacks, since it would wait for them"
            )
