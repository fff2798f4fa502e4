from functools import partial

import pytest
import torch
from torch.nn import functional

from bridgelib.core import int8
from bridgelib.core.devices import has_vnni
from bridgelib.core.linear import FrozenLinear
from tests.tiny import INT8, needs_int8

pytestmark = needs_int8
Int8Linear = partial(int8.Int8Linear, dtype=INT8.dtype)


def error(found, expected):
    """The worst row's, relative to its length."""
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@pytest.fixture
def weight():
    torch.manual_seed(0)
    return torch.randn(48, 256) * torch.logspace(-2, 1, 48)[:, None]


@pytest.mark.parametrize("dtype", [torch.float32, INT8.dtype])
def test_rows_of_any_size_match_the_plain_product_and_do_not_depend_on_each_other(weight, dtype):
    inputs = (torch.randn(2, 20, 256) * torch.logspace(-8, 3, 20)[:, None]).to(dtype)
    found = (product := Int8Linear(weight))(inputs)
    assert error(found, inputs.float() @ weight.T) < (0.03 if has_vnni() else 0.04)
    assert torch.equal(product(inputs[:1, 3:5]), found[:1, 3:5])


@pytest.mark.parametrize("rows", [1, 200])
def test_packing_the_weights_changes_no_result(weight, rows):
    product, inputs = Int8Linear(weight, packs_after=3), torch.randn(rows, 256)
    plain, first = product._weight, product(inputs)
    assert all(torch.equal(product(inputs), first) for _ in range(10))
    assert product._weight is not plain


def test_no_value_overflows_at_either_end_of_its_row():
    sizes = torch.linspace(1, 2, 500)[:, None]
    inputs = (sizes * torch.tensor([1.0, -1.0] * 8)).to(INT8.dtype)
    assert error(Int8Linear(torch.eye(16))(inputs), inputs.float()) < 0.02
    after = (20 * sizes * torch.eye(16)[0] - 0.17).to(INT8.dtype)
    assert error(Int8Linear(torch.eye(16), after_gelu=True)(after), after.float()) < 0.02


@pytest.mark.parametrize("width", [3, 64, 77, 1536])
@pytest.mark.parametrize("rows", [1, 50])
def test_the_largest_inputs_and_weights_overflow_no_sum(rows, width):
    generator = torch.Generator().manual_seed(0)
    # Among these are neighbours of each sign, in pairs that start at even places and at odd ones.
    weight = torch.randint(-1, 2, (200, width), generator=generator).float()
    weight[:2], weight[2] = 1, (torch.arange(width) + 1) // 2 % 2
    weight[1] *= -1
    inputs = torch.ones(rows, width)
    torch.testing.assert_close(Int8Linear(weight)(inputs).float(), inputs @ weight.T, rtol=0.02, atol=0.1)


def test_a_bias_a_gelu_and_rows_that_are_zero_or_all_negative(weight):
    inputs, bias = functional.gelu(torch.randn(6, 256) * 3), torch.randn(48)
    inputs[0], inputs[1] = 0, -0.17
    expected = functional.gelu(inputs @ weight.T + bias, approximate="tanh")
    assert error(Int8Linear(weight, bias, gelu=True, after_gelu=True)(inputs), expected) < 0.04


def test_int8_gradients_leave_the_result_alone_and_stay_close(weight):
    inputs, gradient = torch.randn(9, 256, requires_grad=True), torch.randn(9, 48).to(INT8.dtype) * 1e-4
    plain, fast = (FrozenLinear(weight.to(INT8.dtype), int8_gradients=rounds)(inputs) for rounds in (False, True))
    assert torch.equal(plain, fast)
    expected, found = (torch.autograd.grad(outputs, inputs, gradient)[0] for outputs in (plain, fast))
    assert 0 < error(found, expected) < 0.04


def test_adding_to_a_stream_is_adding_the_product(weight):
    inputs, bias, stream = torch.randn(2, 5, 256).to(INT8.dtype), torch.randn(48), torch.randn(2, 5, 48)
    expected = stream + inputs.float() @ weight.T + bias
    Int8Linear(weight, bias).add_to(stream, inputs)
    assert error(stream, expected) < 0.03


def test_calibration_keeps_a_huge_channel_from_drowning_the_others(weight):
    sizes = torch.ones(256).index_fill(0, torch.tensor(3), 300)
    inputs, linear = torch.randn(40, 256) * sizes, FrozenLinear((weight / sizes).to(INT8.dtype), int8_gradients=True)
    expected, found = linear(inputs).float(), linear.in_int8(inputs.abs().amax(0))(inputs)
    assert error(found, expected) < 0.04 < 0.2 < error(Int8Linear(weight / sizes)(inputs), expected)
