import threading

import pytest
import torch

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.training.captions import step_gradients
from bridgelib.core.workers import even_size, side_by_side

CPU = torch.device("cpu")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_two_pieces_run_at_once_on_a_thread_each_and_come_back_in_order(two_threads):
    both = threading.Barrier(2, timeout=60)
    found = list(side_by_side(lambda item: (both.wait(), item, torch.get_num_threads())[1:], range(6), CPU))
    assert found == [(item, 1) for item in range(6)]
    assert list(side_by_side(lambda _: torch.get_num_threads(), [0], CPU)) == [2]


def test_an_error_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda item: 1 / item, [2, 1, 0, 3], CPU))


def test_the_workers_gradients_are_those_of_one_plain_pass(world, two_threads):
    model, members = world.model(), list(range(7))
    train = CaptionSet(model, world.store, world.corpus.texts_of("train"))
    plain = train.losses(members, low=False).mean()
    expected = torch.autograd.grad(plain, list(model.parameters()))
    assert step_gradients(model, train, members, low=False) == pytest.approx(plain.item(), rel=1e-5)
    for weight, gradient in zip(model.parameters(), expected, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("items", "device", "size"), [(65, "cpu", 33), (1, "cpu", 1), (300, "cpu", 50), (65, "cuda", 33), (60, "cuda", 60)]
)
def test_even_batches_give_each_worker_as_many(items, device, size):
    assert even_size(items, 64, torch.device(device)) == size
