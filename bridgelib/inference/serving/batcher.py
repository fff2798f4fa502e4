"""Answer concurrent requests together, on the one thread that runs the model."""

import asyncio
import itertools
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bridgelib.core.memory import release_freed_memory

_MOST_IN_A_BATCH = 32
_BATCHES_TO_A_RELEASE = 16  # Batches of ever new shapes leave gaps in the heap, which would add up.
# Clients that were just answered soon ask again. They are awaited for this share of the last batch's time, at most.
_PATIENCE, _MOST_PATIENCE_SECONDS = 0.15, 0.25


@dataclass(frozen=True)
class _Waiting:
    item: Any
    settings: Hashable
    answer: asyncio.Future[Any]


class Batcher:
    def __init__(self, answer_all: Callable[[list[Any], Any], Sequence[Any]]) -> None:
        """`answer_all` takes items and the settings that they share, and returns an answer for each."""
        self._answer_all, self._thread = answer_all, ThreadPoolExecutor(1)
        self._waiting: list[_Waiting] = []
        self._arrived = asyncio.Event()

    def submit(self, item: Any, settings: Hashable) -> asyncio.Future[Any]:
        """An item whose future is cancelled before its turn costs nothing."""
        self._waiting.append(request := _Waiting(item, settings, asyncio.get_running_loop().create_future()))
        self._arrived.set()
        return request.answer

    def warm_up(self, item: Any, settings: Hashable) -> None:
        """A model's first answer is slow, and shows whether it can answer at all."""
        self._thread.submit(self._answer_all, [item], settings).result()

    async def run(self) -> None:
        """Until it is cancelled."""
        expected, deadline = 1, 0.0
        for number in itertools.count(1):
            await self._until_there_are(1)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._until_there_are(expected), deadline - time.monotonic())
            started, count = time.monotonic(), await self._answer_next_batch()
            expected = min(count + len(self._waiting), _MOST_IN_A_BATCH)
            deadline = time.monotonic() + min(_PATIENCE * (time.monotonic() - started), _MOST_PATIENCE_SECONDS)
            if not number % _BATCHES_TO_A_RELEASE:
                self._thread.submit(release_freed_memory)

    async def _until_there_are(self, count: int) -> None:
        while len(self._waiting) < count:
            self._arrived.clear()
            await self._arrived.wait()

    async def _answer_next_batch(self) -> int:
        """The oldest request decides the settings, so none waits for ever."""
        batch: list[_Waiting] = []
        later: list[_Waiting] = []
        for request in self._waiting:
            if not request.answer.cancelled():
                fits = not batch or (request.settings == batch[0].settings and len(batch) < _MOST_IN_A_BATCH)
                (batch if fits else later).append(request)
        self._waiting = later
        if batch:
            await self._answer(batch)
        return len(batch)

    async def _answer(self, batch: list[_Waiting]) -> None:
        """A batch that fails is halved, until the request at fault is alone."""
        work = self._thread.submit(self._answer_all, [request.item for request in batch], batch[0].settings)
        try:
            answers = await asyncio.wrap_future(work)
        except Exception as error:
            if len(batch) == 1 and not batch[0].answer.cancelled():
                batch[0].answer.set_exception(error)
        else:
            for request, answer in zip(batch, answers, strict=True):
                if not request.answer.cancelled():
                    request.answer.set_result(answer)
            return
        del work  # Its error holds the failed batch's tensors, and memory may be what it lacked.
        if middle := len(batch) // 2:
            await self._answer(batch[:middle])
            await self._answer(batch[middle:])
