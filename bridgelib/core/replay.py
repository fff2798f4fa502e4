"""CUDA graphs. A small model's kernels take less time to run than to launch, and a graph launches them all at once."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Replay:
    """A function of CUDA tensors, which is recorded when their shapes come a second time, and replayed after that.

    Its results are the same to the bit. They hold only until the next call, because all recordings share their memory.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function, self._stream, self._memory = function, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._recordable: dict[tuple[torch.Size, ...], bool] = {}
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple(one.shape for one in inputs)
        if shapes not in self._recordable:
            outputs, self._recordable[shapes] = self._rehearse(inputs)
            return outputs
        if not self._recordable[shapes]:
            return self._function(*inputs)
        if shapes not in self._recordings:
            self._recordings[shapes] = self._record([one.clone() for one in inputs])
        graph, places, outputs = self._recordings[shapes]
        for place, one in zip(places, inputs, strict=True):
            place.copy_(one)
        graph.replay()
        return outputs

    def _rehearse(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], bool]:
        """The outputs, and whether it can be recorded: not if it waits for a value, as a mixture of experts does."""
        mode = torch.cuda.get_sync_debug_mode()
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs, not any("called a synchronizing" in str(one.message) for one in caught)

    def _record(self, inputs: Sequence[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, inputs, self._function(*inputs))
