import pytest
import torch
from torch.nn import functional

from bridgelib.core import linear
from bridgelib.core.attention import additive_mask, attend
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_frozen_linear_is_a_linear_with_and_without_packed_weights(monkeypatch, machine):
    monkeypatch.setattr(linear.platform, "machine", lambda: machine)
    inputs, weight, bias = torch.randn(2, 3, 8, requires_grad=True), torch.randn(5, 8), torch.randn(5)
    ours, plain = linear.FrozenLinear(weight, bias)(inputs), functional.linear(inputs, weight, bias)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(outputs.square().sum(), inputs) for outputs in (ours, plain)), atol=1e-4, rtol=1e-4
    )
    with_gelu = linear.FrozenLinear(weight, bias, gelu=True)(inputs.detach())
    torch.testing.assert_close(with_gelu, functional.gelu(plain, approximate="tanh"))


@pytest.mark.parametrize("keys", [7, 1500])
def test_attention_at_any_length(keys):
    queries, (keys_, values), visible = (
        torch.randn(2, 3, 5, 4),
        torch.randn(2, 2, 3, keys, 4),
        torch.rand(2, 1, 5, keys) > 0.3,
    )
    visible[..., 0] = True
    expected = functional.scaled_dot_product_attention(queries, keys_, values, visible, scale=1.0)
    torch.testing.assert_close(attend(queries, keys_, values, additive_mask(visible, torch.float32)), expected)


@pytest.mark.parametrize(("features", "precision"), [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")])
def test_bf16_is_used_only_where_the_cpu_has_it(monkeypatch, features, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert Runtime.choose(RuntimeSettings("cpu")).precision == precision


def test_cuda_is_chosen_when_present_and_refused_by_name_when_not(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation)
    assert Runtime.choose() == Runtime(torch.device("cuda"), "fp32")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(BridgeError, match="runtime.device is cuda"):
        Runtime.choose(RuntimeSettings("cuda"))
