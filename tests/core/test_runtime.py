import logging

import pytest
import torch
from torch.nn import functional

from bridgelib.core import devices, linear
from bridgelib.core.attention import additive_mask, attend
from bridgelib.core.errors import BridgeError
from bridgelib.core.runtime import Runtime
from bridgelib.core.settings import RuntimeSettings
from tests.devices import Misplaced, simulated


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


@pytest.mark.parametrize(
    ("features", "chosen"),
    [
        ("", "fp32"),
        ("bf16", "bf16"),
        ("avx2", "fp32"),
        ("avx2 vaes", "int8 and fp32"),
        ("avx2 avx_vnni", "int8 and fp32"),
        ("avx2 avx512_vnni avx512_bf16", "int8 and bf16"),
    ],
)
def test_fewer_bits_are_used_only_where_they_are_faster(monkeypatch, features, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features.split(), True))
    monkeypatch.setattr(devices, "processor", lambda _: features)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert str(Runtime.choose(RuntimeSettings("cpu"))) == f"cpu in {chosen}"
    if "avx2" in features:
        assert Runtime.choose(RuntimeSettings("cpu", "int8")).int8
    else:
        with pytest.raises(BridgeError, match="needs an x86 CPU with AVX2"):
            Runtime.choose(RuntimeSettings("cpu", "int8"))


def test_cuda_is_chosen_when_present_and_refused_by_name_when_not(monkeypatch):
    with simulated("cuda"):
        assert Runtime.choose() == Runtime(torch.device("cuda"), "bf16")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(BridgeError, match="runtime.device is cuda"):
        Runtime.choose(RuntimeSettings("cuda"))


def test_a_card_without_kernels_is_refused_with_the_remedy(monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    with pytest.raises(BridgeError, match="no kernel image.*Install a build of torch.*runtime.device=cpu"):
        Runtime.choose()
    assert Runtime.choose(RuntimeSettings("cpu")).device.type == "cpu"


def test_falling_back_to_the_cpu_beside_a_card_is_said(monkeypatch, tmp_path, caplog):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla T4, 535.104.05'")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices, "logger", logging.getLogger("test"))
    Runtime.choose(RuntimeSettings("cpu"))
    assert not caplog.text
    assert Runtime.choose().device.type == "cpu"
    assert "Tesla T4 with driver 535.104.05. This runs on the CPU. Install" in caplog.text
    with pytest.raises(BridgeError, match="Tesla T4"):
        Runtime.choose(RuntimeSettings("cuda"))


@pytest.mark.parametrize(
    ("device", "fault"),
    [
        ("cuda", lambda x: x + torch.ones(3)),
        ("cuda", lambda x: torch.cat([x.view(1, 3)[0], torch.ones(3)])),
        ("cuda", lambda x: torch.ones(3)[x.long()]),
        ("cuda", lambda x: x.numpy()),
        ("cuda", lambda x: torch.nn.Linear(3, 3)(x)),
        ("mps", lambda x: x.double()),
        ("mps", lambda x: functional.adaptive_avg_pool2d(x.expand(1, 3, 3), 2)),
    ],
)
def test_the_simulated_devices_refuse_what_real_ones_do(device, fault):
    fault(torch.zeros(3))
    with simulated(device), pytest.raises(Misplaced):
        fault(torch.zeros(3).to(device))
