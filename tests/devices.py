"""A simulated GPU. Tensors stay on the CPU, carry a tag, and are held to the rules of CUDA or MPS.

`python -m tests.devices DEVICE STAGE...` runs stages under it.
"""

import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch._dynamo  # As it is imported, it looks inside functions that are patched here.
from torch.overrides import TorchFunctionMode
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten, CPU = torch.ops.aten, torch.device("cpu")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# From the documentation of torch.use_deterministic_algorithms, which the stages turn on for CUDA.
_NOT_DETERMINISTIC = (aten._adaptive_avg_pool2d_backward, aten.nll_loss2d_forward, aten.histc, aten.put_)


class Misplaced(BaseException):
    """Not an Exception, so that no probe takes it for a model's refusal."""


def placed(tensor):
    return not tensor.is_mkldnn and hasattr(tensor.untyped_storage(), "on_the_device")


def _place(tensor):
    tensor.untyped_storage().on_the_device = True
    return tensor


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class _Kernels(TorchDispatchMode):
    """Sees every operator, backward ones too. A result is where its inputs are."""

    def __init__(self, device):
        super().__init__()
        self.device, self.count = device, 0
        self.called_on_the_device = False  # If so, torch's own code means that device when it makes a tensor.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        inputs, kind = _tensors((args, kwargs)), operator.overloadpacket
        if kind is aten.copy_ or not (any(map(placed, inputs)) if inputs else self.called_on_the_device):
            return operator(*args, **kwargs or {})
        self.count += 1
        # A CPU tensor may be a scalar, or an index into one on the device.
        needed = [args[0], *args[2:3]] if kind in _INDEXING else inputs
        left = [tensor for tensor in needed if tensor.ndim and not placed(tensor)]
        if left:
            raise Misplaced(f"{operator} mixes {self.device} with a CPU tensor of shape {list(left[0].shape)}")
        if operator.namespace == "mkldnn" or (self.device == "cuda" and kind in _NOT_DETERMINISTIC):
            raise Misplaced(f"{operator} does not run on {self.device}")
        result = operator(*args, **kwargs or {})
        if self.device == "mps":
            uneven = kind is aten._adaptive_avg_pool2d and any(
                map(int.__mod__, args[0].shape[-2:], args[1], strict=True)
            )
            if uneven or any(tensor.dtype == torch.float64 for tensor in _tensors(result)):
                raise Misplaced(f"MPS refuses {operator} here")
        for tensor in _tensors(result):
            _place(tensor)
        return result


class _Moves(TorchFunctionMode):
    """Answers and obeys what Python code says of devices."""

    def __init__(self, kernels):
        super().__init__()
        self.device, self._kernels = torch.device(kernels.device), kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        before, self._kernels.called_on_the_device = (
            self._kernels.called_on_the_device,
            any(map(placed, _tensors(args))),
        )
        try:
            return self._call(function, getattr(function, "__name__", ""), args, dict(kwargs or {}))
        finally:
            self._kernels.called_on_the_device = before

    def _call(self, function, name, args, kwargs):
        if name == "__get__" and function.__self__ is torch.Tensor.device and placed(args[0]):
            return self.device
        if name in ("numpy", "__array__") and placed(args[0]):
            raise Misplaced(f"A tensor on {self.device} cannot become an array")
        if name in ("to", "cpu"):
            return self._moved(*args, **kwargs) if name == "to" else self._moved(args[0], CPU)
        if function is torch.autograd.grad:
            return self._gradients(*args)
        if name == "__setitem__" and placed(args[0]) and isinstance(args[2], torch.Tensor):
            args = (*args[:2], self._moved(args[2], self.device))
        if name == "new_tensor" and placed(args[0]):
            kwargs.setdefault("device", self.device)
        if name != "_parse_to" and kwargs.get("device") and torch.device(kwargs["device"]).type == self.device.type:
            return self._tagged(function(*args, **kwargs | {"device": CPU}).clone())
        return function(*args, **kwargs)

    def _moved(self, tensor, *args, **kwargs):
        kwargs.pop("copy", None)
        if args and isinstance(args[0], torch.Tensor):
            args = (self.device if placed(args[0]) else CPU, args[0].dtype)
        target, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if target is None or (target.type == self.device.type) == placed(tensor):
            return tensor.to(*args, **kwargs) if target is None or target.type == "meta" else tensor.to(dtype=dtype)
        moved = tensor.to(dtype=dtype, copy=True)
        if target.type == "cpu":
            del moved.untyped_storage().on_the_device
            return moved
        return self._tagged(moved)

    def _tagged(self, tensor):
        if self.device.type == "mps" and tensor.dtype == torch.float64:
            raise Misplaced("MPS has no float64")
        return _place(tensor)

    def _gradients(self, losses, weights):
        """torch.autograd.grad would run outside this mode, and a recomputed layer would find itself on the CPU."""
        seeds = tuple(map(torch.ones_like, losses))
        with self:
            run = torch.autograd.graph._engine_run_backward
            return run(losses, seeds, False, False, weights, True, accumulate_grad=False)


@contextmanager
def simulated(device):
    """Yields an object whose `count` is the number of operators that ran on the device."""
    card = SimpleNamespace(total_memory=8 << 30)
    answers = {
        "cuda": {
            "torch.cuda.is_available": True,
            "torch.cuda.is_bf16_supported": True,
            "torch.cuda.device_count": 1,
            "torch.cuda.set_device": None,
            "torch.cuda.get_device_properties": card,
            "torch.cuda.is_current_stream_capturing": False,
            "torch.accelerator.current_accelerator": None,
        },
        "mps": {"torch.backends.mps.is_available": True, "torch.mps.recommended_max_memory": card.total_memory},
    }
    with ExitStack() as stack:
        for name, answer in answers[device].items():
            stack.enter_context(patch(name, return_value=answer))
        # Checkpointing compares devices where this simulation cannot answer.
        stack.enter_context(patch.dict(checkpoint._allowed_determinism_checks_to_fns, default=torch.Tensor.size))
        with _Kernels(device) as kernels, _Moves(kernels):
            yield kernels


if __name__ == "__main__":
    from bridgelib.pipeline.program import run_stage

    kind, *stages = sys.argv[1:]
    for stage in stages:
        with simulated(kind) as kernels:
            run_stage(stage, [])
        print(f"{stage} ran {kernels.count} operators on {kind}")
