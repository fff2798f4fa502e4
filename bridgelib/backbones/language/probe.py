"""Choose how to run a model, by trying each shortcut against the model's own forward."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bridgelib.backbones.language.lean import Shortcuts, Twins
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.tree import Rows, TokenTree, visibility
from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.memory import if_out_of_memory, is_out_of_memory

logger = logging.getLogger(__name__)
_BRANCH = 2
# The largest error in a place's logits, relative to their spread, that rounding explains.
_TOLERANCE = {torch.float32: 2e-4, torch.bfloat16: 0.2}
_EXACT = ("picks_logits", "shares_prefixes", "lean_attention", "lean_norms")


def fastest_scorer(twins: Twins, longest_sequence: int, longest_row: int) -> Runner:
    """For losses. The lengths must be the real ones: a shortcut can be right inside a sliding window only."""
    return _fastest(twins, longest_sequence, longest_row, _Probe.scored, _EXACT)


def fastest_decoder(twins: Twins, longest_sequence: int, longest_row: int = 0) -> Runner:
    return _fastest(twins, longest_sequence, longest_row, _Probe.decoded, ("caches", *_EXACT))


@torch.no_grad()
@if_out_of_memory("Trying the model on the longest row took too much. Use shorter texts or fewer image tokens.")
def _fastest(
    twins: Twins, sequence: int, row: int, trial: Callable[[_Probe, Runner], Tensor], names: tuple[str, ...]
) -> Runner:
    lm = twins.lm
    lm.description.require_context(sequence)
    if lm.is_own:
        return Runner(twins, Shortcuts(**dict.fromkeys(names, True), packs=lm.can_pack))
    probe = _Probe(lm, sequence, row)

    def agrees(shortcuts: Shortcuts, dtype: torch.dtype) -> Runner | None:
        try:
            runner = Runner(twins, shortcuts)
            with _InPrecision(dtype):
                return runner if probe.error(trial(probe, runner)) < _TOLERANCE[dtype] else None
        except Exception as error:  # A model may refuse a shortcut in any way.
            if is_out_of_memory(error):  # That says nothing about the shortcut.
                raise
            logger.debug("The probe failed: %s", first_line(error))
            return None

    exactly = partial(agrees, dtype=torch.float32)
    runner = exactly(Shortcuts(**dict.fromkeys(names, True))) or _one_by_one(exactly, names, lm)
    # Packed weights cannot be widened, so they alone are tried in the precision that they run in.
    if lm.can_pack:
        if packed := agrees(replace(runner.shortcuts, packs=True), lm.runtime.dtype):
            return packed
        _say_dropped(lm, "packs")
    return runner


def _one_by_one(agrees: Callable[[Shortcuts], Runner | None], names: tuple[str, ...], lm: LanguageModel) -> Runner:
    if not (runner := agrees(Shortcuts())):
        raise BridgeError(f"{lm.backbone.id} does not take embeddings in place of tokens, so it cannot see an image.")
    for name in names:
        if faster := agrees(replace(runner.shortcuts, **{name: True})):
            runner = faster
        else:
            _say_dropped(lm, name)
    return runner


def _say_dropped(lm: LanguageModel, shortcut: str) -> None:
    logger.info("%s disagrees with the shortcut %s, so it runs without it.", lm.backbone.id, shortcut)


def logit_error(logits: Tensor, expected: Tensor) -> Tensor:
    """Each place's, relative to the spread of its logits."""
    return (logits - expected).std(-1) / expected.std(-1)


class _Probe:
    """Random branches on one prefix. The model's own logits for the last branch are the right answer."""

    def __init__(self, lm: LanguageModel, longest_sequence: int, longest_row: int) -> None:
        self._prefix = max(1, longest_sequence - _BRANCH)
        length = self._prefix + _BRANCH * max(4, -(-(longest_row - self._prefix) // _BRANCH))
        ids = torch.randint(lm.vocabulary_size, (length,), generator=torch.Generator().manual_seed(0))
        self._device = lm.runtime.device
        self._sequence = [*range(self._prefix), *range(length - _BRANCH, length)]
        with _InPrecision(torch.float32):
            self._embeds = lm.embed(ids)
            output = lm.model(input_ids=ids[None, self._sequence].to(self._device), use_cache=False)
            self._expected = output.logits[0, -_BRANCH:].clone()

    def error(self, logits: Tensor) -> float:
        return float(logit_error(logits, self._expected).max())

    def scored(self, runner: Runner) -> Tensor:
        embeds = self._embeds if runner.shortcuts.shares_prefixes else self._embeds[self._sequence]
        return runner.logits(self._branches(embeds, range(len(embeds) - _BRANCH, len(embeds))))

    def decoded(self, runner: Runner) -> Tensor:
        """The right beam changes sides with a wrong one at each step."""
        embeds = self._embeds[: -_BRANCH if runner.decodes_trees else self._prefix]
        decoding, logits = runner.start(self._branches(embeds, [self._prefix - 1])), []
        for step, right in enumerate(self._embeds[-_BRANCH:]):
            parents = torch.tensor([[1, 0] if step else [0, 0]], device=self._device)
            decoding.advance(parents, torch.stack([right, -right]).roll(step, 0)[None])
            logits.append(decoding.logits[step % 2])
        return torch.stack(logits)

    def _branches(self, embeds: Tensor, wanted: Sequence[int]) -> Rows:
        tree: TokenTree[int] = TokenTree(self._prefix)
        for start in range(self._prefix, len(embeds), _BRANCH):
            tree.add(range(start, start + _BRANCH))
        return Rows(embeds[None], visibility([tree]).to(self._device), torch.tensor(wanted, device=self._device))


class _InPrecision(TorchFunctionMode):
    """Widens each bf16 tensor as it is used: rounding would hide a wrong shortcut, and an fp32 copy might not fit."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ == "__get__":  # Asking for a shape is no reason to copy.
            return function(*args)
        return function(*map(self._widened, args), **{name: self._widened(x) for name, x in (kwargs or {}).items()})

    def _widened(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype == torch.bfloat16:
            return value.to(self._dtype)
        return self._dtype if value is torch.bfloat16 else value
