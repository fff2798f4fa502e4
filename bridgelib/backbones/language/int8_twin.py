"""A twin for training on a CPU, whose layers' products are all in int8.

For long training, torch.compile fuses what lies between them. Beside bf16 that is needed: uncompiled, the passes over
memory that int8 adds cost nearly all that it saves.
"""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bridgelib.backbones.language.lean import Twins
from bridgelib.backbones.language.model import LanguageModel
from bridgelib.backbones.language.probe import logit_error
from bridgelib.backbones.language.products import Products, watching_inputs
from bridgelib.backbones.language.runner import Runner
from bridgelib.backbones.language.tree import Rows
from bridgelib.core.errors import first_line
from bridgelib.core.memory import is_out_of_memory
from bridgelib.core.runtime import Runtime

logger = logging.getLogger(__name__)
# Less than these would not repay the time that calibrating takes, and compiling.
_WORK_TO_CALIBRATE, _WORK_TO_COMPILE = 1e12, 1.2e13
_MEAN_ERROR = 0.15  # of a place's logits, relative to their spread
# A pool of compiling processes takes longer to start than these few kernels take to compile.
_OPTIONS: dict[str, Any] = {"compile_threads": 1}


def int8_pays(runtime: Runtime, work: float) -> bool:
    """`work` is the tokens to train on, times the model's weights. A timing would differ from run to run."""
    return runtime.int8 and work >= (_WORK_TO_CALIBRATE if runtime.dtype == torch.float32 else _WORK_TO_COMPILE)


def int8_scorer(twins: Twins, scorer: Runner, sample: Rows, check: Rows, work: float) -> Runner | None:
    """Calibrated on `sample`. None if it cannot be built here, or if on `check` it strays from `scorer`."""
    if not scorer.shortcuts.packs:
        return None
    compiles = work >= _WORK_TO_COMPILE
    rounded = _CompiledTwins(twins.lm, check.embeds.shape[:2]) if compiles else Twins(twins.lm)
    try:
        rounded.products = _int8_products(twins, scorer, sample)
        runner, embeds = Runner(rounded, scorer.shortcuts), check.embeds.detach().requires_grad_()
        logits = runner.logits(Rows(embeds, check.visible, check.wanted))
        torch.autograd.grad(logits, embeds, torch.zeros_like(logits))
    except Exception as error:  # A model's code, or a missing C++ compiler, may stop it in any way.
        if is_out_of_memory(error):
            raise
        logger.info("%s failed, so training takes longer. %s", "Compiling" if compiles else "int8", first_line(error))
        pays_uncompiled = compiles and twins.lm.runtime.dtype == torch.float32
        return int8_scorer(twins, scorer, sample, check, work=0) if pays_uncompiled else None
    with torch.no_grad():
        errors = logit_error(logits.float(), scorer.logits(check).float())
    if not errors.mean() < _MEAN_ERROR:
        logger.info("%s is not exact enough in int8, so training takes longer.", twins.lm.backbone.id)
        return None
    return runner


@torch.no_grad()
def _int8_products(twins: Twins, scorer: Runner, sample: Rows) -> Products:
    """All but the head, calibrated on the largest size in each channel of their inputs."""
    model, firsts = twins.lm.model, [names[0] for names in twins.products]
    with watching_inputs(scorer.model, firsts, lambda inputs: inputs.abs().flatten(0, -2).amax(0).float()) as largest:
        scorer.logits(sample)
    head = model.get_output_embeddings()
    return {
        names: product if model.get_submodule(names[0]) is head else product.in_int8(largest[names[0]])
        for names, product in twins.products.items()
    }


def _call(layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    return layer(*inputs, **options)


class _CompiledTwins(Twins):
    def __init__(self, lm: LanguageModel, varying: tuple[int, ...]) -> None:
        """`varying` holds the first call's sizes that later ones may change."""
        super().__init__(lm)
        logger.info("Compiling the language model's layers. The first time, this takes up to a minute.")
        self._varying, self._call = varying, torch.compile(_call, fullgraph=True, options=_OPTIONS)

    def call_layer(self, layer: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
        for tensor in tree_leaves((inputs, options)):
            if isinstance(tensor, Tensor):
                for axis, size in enumerate(tensor.shape):
                    if size in self._varying:
                        torch._dynamo.maybe_mark_dynamic(tensor, axis)
        return self._call(layer, *inputs, **options)
