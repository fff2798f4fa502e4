"""A twin for long training on a CPU: its layers' products are all in int8, and torch.compile fuses what lies between.

Uncompiled, the passes over memory that int8 adds cost nearly all that it saves.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.probe import logit_error
from bridgelib.backbones.language.products import watching_inputs
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.tree import Rows
from bridgelib.core.errors import first_line
from bridgelib.core.memory import is_out_of_memory
from bridgelib.core.runtime import Runtime
from bridgelib.core.workers import as_one_worker

logger = logging.getLogger(__name__)
_LEAST_WORK = 1.2e13  # Uncompiled, this takes about a minute and a half on two cores.
_MEAN_ERROR = 0.15  # of a place's logits, relative to their spread
# A pool of compiling processes takes longer to start than these few kernels take to compile.
_OPTIONS: dict[str, Any] = {"compile_threads": 1}


def compiling_pays(runtime: Runtime, work: float) -> bool:
    """`work` is the tokens to train on, times the model's weights. A timing would differ from run to run."""
    return runtime.int8 and work >= _LEAST_WORK


@contextmanager
def compiled_scorer(twins: Twins, scorer: Runner, sample: Rows, check: Rows) -> Iterator[Runner | None]:
    """Calibrated on `sample`. None if it cannot be compiled here, or if on `check` it strays from `scorer`."""
    runner = _compiled(twins, scorer, sample, check) if scorer.shortcuts.packs else None
    # A rare shape, such as a single row, is not worth compiling again.
    with torch.compiler.set_stance("eager_on_recompile"):
        yield runner


def _compiled(twins: Twins, scorer: Runner, sample: Rows, check: Rows) -> Runner | None:
    logger.info("Compiling the language model's layers. The first time, this takes up to a minute.")
    runner = Runner(
        _CompiledTwins(twins, _largest_inputs(twins, scorer, sample), check.embeds.shape[:2]), scorer.shortcuts
    )
    try:
        with as_one_worker(check.embeds.device):  # The kernels are built for a number of threads.
            embeds = check.embeds.detach().requires_grad_()
            logits = runner.logits(Rows(embeds, check.visible, check.wanted))
            torch.autograd.grad(logits, embeds, torch.zeros_like(logits))
    except Exception as error:  # A model's code, or a missing C++ compiler, may stop it in any way.
        if is_out_of_memory(error):
            raise
        logger.info("That failed, so training runs uncompiled, and takes longer. %s", first_line(error))
        return None
    with torch.no_grad():
        errors = logit_error(logits.float(), scorer.logits(check).float())
    if not errors.mean() < _MEAN_ERROR:
        logger.info("%s is not exact enough in int8, so training runs uncompiled.", twins.lm.backbone.id)
        return None
    return runner


@torch.no_grad()
def _largest_inputs(twins: Twins, scorer: Runner, sample: Rows) -> dict[str, Tensor]:
    """For each product, by its first layer's name, the largest size in each channel of its input."""
    names = [own[0] for own in twins.products]
    with watching_inputs(scorer.model, names, lambda inputs: inputs.abs().flatten(0, -2).amax(0).float()) as largest:
        scorer.logits(sample)
    return largest


def _call(layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    return layer(*inputs, **options)


class _CompiledTwins(Twins):
    def __init__(self, twins: Twins, largest: dict[str, Tensor], varying: tuple[int, ...]) -> None:
        """`varying` holds the first call's sizes that later ones may change."""
        super().__init__(twins.lm)
        head = twins.lm.model.get_output_embeddings()
        self.products = {
            names: product if twins.lm.model.get_submodule(names[0]) is head else product.in_int8(largest[names[0]])
            for names, product in twins.products.items()
        }
        self._varying, self._call = varying, torch.compile(_call, fullgraph=True, options=_OPTIONS)

    def call_layer(self, layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
        for tensor in tree_leaves((inputs, options)):
            if isinstance(tensor, Tensor):
                for axis, size in enumerate(tensor.shape):
                    if size in self._varying:
                        torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return self._call(layer, *inputs, **options)
