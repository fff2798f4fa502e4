"""Choose how to run a model, by trying each shortcut against the model's own forward."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from bridgelib.backbones.language.llama import LlamaRunner, is_plain_llama
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.stock import StockRunner
from bridgelib.backbones.language.tree import Rows, TokenTree, visibility
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.memory import if_out_of_memory, is_out_of_memory

logger = logging.getLogger(__name__)
_BRANCH = 4
# The largest error in a place's logits, relative to their spread, that rounding explains.
_TOLERANCE = {torch.float32: 2e-4, torch.bfloat16: 0.2}


@torch.no_grad()
@if_out_of_memory("Trying the model on the longest row took too much. Use shorter texts or fewer image tokens.")
def fastest_runner(lm: LanguageModel, longest_sequence: int, longest_row: int) -> Runner:
    """The lengths must be the real ones: a shortcut can be right inside a sliding window and wrong past it."""
    lm.description.require_context(longest_sequence)
    probe = _Probe(lm, longest_sequence, longest_row)
    if lm.runtime.device.type == "cpu" and is_plain_llama(lm.model):
        llama = LlamaRunner(lm)
        if probe.agrees(probe.scored, llama, _TOLERANCE[lm.runtime.dtype]):
            return llama

    runner = StockRunner(lm.model)
    with _InFloat32():
        if not probe.agrees(probe.scored, runner):
            raise BridgeError(
                f"{lm.backbone.id} does not take embeddings in place of tokens, so it cannot be shown an image."
            )
        for shortcut, trial in (
            ("picks_logits", probe.scored),
            ("shares_prefixes", probe.scored),
            ("caches", probe.decoded),
        ):
            if probe.agrees(trial, candidate := replace(runner, **{shortcut: True})):
                runner = candidate
            else:
                logger.info("%s disagrees with the shortcut %s, so it takes the plain path.", lm.backbone.id, shortcut)
    return runner


class _Probe:
    """Random branches on one prefix. The model's own logits for the last branch are the right answer."""

    def __init__(self, lm: LanguageModel, longest_sequence: int, longest_row: int) -> None:
        self._prefix = max(1, longest_sequence - _BRANCH)
        length = self._prefix + _BRANCH * max(2, -(-(longest_row - self._prefix) // _BRANCH))
        ids = torch.randint(lm.vocabulary_size, (length,), generator=torch.Generator().manual_seed(0))
        self._device = lm.runtime.device
        self._sequence = [*range(self._prefix), *range(length - _BRANCH, length)]
        with _InFloat32():
            self._embeds = lm.embed(ids)
            self._expected = lm.model(input_ids=ids[None, self._sequence].to(self._device), use_cache=False).logits[
                0, -_BRANCH:
            ]

    def scored(self, runner: Runner) -> Tensor:
        embeds = self._embeds if runner.shares_prefixes else self._embeds[self._sequence]
        tree: TokenTree[int] = TokenTree(self._prefix)
        for start in range(self._prefix, len(embeds), _BRANCH):
            places = tree.add(range(start, start + _BRANCH))
        return runner.logits(
            Rows(embeds[None], visibility([tree]).to(self._device), torch.tensor(places, device=self._device))
        )

    def decoded(self, runner: Runner) -> Tensor:
        """The right beam changes sides with a wrong one at each step."""
        decoding, logits = runner.start(self._embeds[None, : self._prefix]), []
        for step, right in enumerate(self._embeds[-_BRANCH:]):
            parents = torch.tensor([[1, 0] if step else [0, 0]], device=self._device)
            decoding.advance(parents, torch.stack([right, -right]).roll(step, 0)[None])
            logits.append(decoding.logits[step % 2])
        return torch.stack(logits)

    def agrees(
        self, trial: Callable[[Runner], Tensor], runner: Runner, tolerance: float = _TOLERANCE[torch.float32]
    ) -> bool:
        try:
            errors = (trial(runner) - self._expected).std(-1) / self._expected.std(-1)
        except Exception as error:  # A model may refuse a shortcut in any way.
            if is_out_of_memory(error):  # That says nothing about the shortcut.
                raise
            logger.debug("The probe failed: %s", first_line(error))
            return False
        return bool(errors.max() < tolerance)


class _InFloat32(TorchFunctionMode):
    """Widens each bf16 tensor as it is used: rounding would hide a wrong shortcut, and an fp32 copy might not fit."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(
            Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, (args, kwargs or {})
        )
        return function(*args, **kwargs)
