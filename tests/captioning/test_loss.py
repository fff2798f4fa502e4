"""The fast path against the plain way: a caption a row, through the model's own loss."""

import pytest
import torch
from torch.nn import functional

from bridgelib.captioning.dataset import CaptionSet
from bridgelib.captioning.loss import token_losses
from tests.tiny import BF16, LANGUAGE_MODELS

TEXTS = [("", "a red picture"), ("", "a red picture it is"), ("", "a"), ("Which colour?", "red"), ("", "قطة")]


def examples_of(model, world):
    """Three images with different grids."""
    images = list({world.store.grid(image): image for image in world.paths}.values())
    return model.prompter.examples((image, *text, ()) for number, image in enumerate(images) for text in TEXTS[number:])


def plain_loss(model, world, examples, low):
    total, opening = 0, model.lm.embed(torch.tensor(model.prompter.template.opening))
    for example in examples:
        for turn in example.turns:
            image, answer = model.paired.tokens([world.store[example.image]], low=low)[0], torch.tensor(turn.answer)
            embeds = torch.cat([opening, image, model.embed(turn.prompt), model.lm.embed(answer)])
            labels = functional.pad(answer, (len(embeds) - len(answer), 0), value=-100)
            total = total + model.lm.model(inputs_embeds=embeds[None], labels=labels[None]).loss * len(answer)
    return total


def fast_loss(model, world, examples, low):
    return model.losses([world.store[e.image] for e in examples], [e.turns for e in examples], low=low).sum()


def with_gradient(loss, model, *arguments):
    with torch.no_grad():
        model.offsets.copy_(0.1 * torch.randn(model.offsets.shape, generator=torch.Generator().manual_seed(0)))
    value = loss(model, *arguments)
    weights = [weight for weight in (*model.parameters(), *model.lm.model.parameters()) if weight.requires_grad]
    return value.item(), torch.cat([part.flatten() for part in torch.autograd.grad(value, weights)])


@pytest.mark.parametrize(
    ("name", "chat", "low"),
    [(name, False, False) for name in LANGUAGE_MODELS] + [("llama", True, True), ("qwen3", True, True)],
)
def test_loss_and_gradients_match_the_models_own(world, name, chat, low):
    model = world.model(name, chat=chat)
    (fast, fast_gradient), (plain, plain_gradient) = (
        with_gradient(loss, model, world, examples_of(model, world), low) for loss in (fast_loss, plain_loss)
    )
    assert fast == pytest.approx(plain, rel=1e-5)
    assert (fast_gradient - plain_gradient).norm() < 1e-4 * plain_gradient.norm()


@pytest.mark.parametrize("name", ["llama", "qwen2", "gemma3-large", "gpt2", "olmo"])
def test_packed_layers_carry_lora_as_the_plain_ones_do(world, name):
    model = world.model(name)
    for weight in model.attach_lora(rank=2, seed=0):
        weight.data.normal_(std=0.1)
    (fast, fast_gradient), (plain, plain_gradient) = (
        with_gradient(loss, model, world, examples_of(model, world), False) for loss in (fast_loss, plain_loss)
    )
    assert model.scorer(0, 0).shortcuts.packs
    assert fast == pytest.approx(plain, rel=1e-5)
    assert (fast_gradient - plain_gradient).norm() < 1e-4 * plain_gradient.norm()


@pytest.mark.parametrize("name", ["llama", "qwen3", "lfm2"])
def test_bf16_stays_close_to_fp32(world, name):
    half, single = world.model(name, BF16), world.model(name)
    fast, fast_gradient = with_gradient(fast_loss, half, world, examples_of(half, world), False)
    plain, plain_gradient = with_gradient(plain_loss, single, world, examples_of(single, world), False)
    assert fast == pytest.approx(plain, rel=5e-3)
    assert torch.cosine_similarity(fast_gradient, plain_gradient, dim=0) > 0.99


@pytest.mark.parametrize("name", ["gemma3", "granite", "falcon-h1"])
def test_embeddings_are_what_the_model_makes_of_ids(models, name):
    lm, ids = models.lm(name), torch.tensor([[5, 80, 200]])
    torch.testing.assert_close(lm.model(inputs_embeds=lm.embed(ids)).logits, lm.model(ids).logits, atol=1e-4, rtol=1e-4)


def test_only_the_answer_and_one_end_token_have_a_loss(world):
    model, image = world.model(), min(world.paths)
    (example,) = model.prompter.examples([(image, "Which colour is it?", "red", ())])
    assert model.lm.tokenizer.decode(example.turns[0].answer) == " red<|end|>"
    assert len(model.losses([world.store[image]], [example.turns])) == 2


def test_the_mean_loss_does_not_depend_on_the_token_budget(world):
    model, texts = world.model(), world.corpus.texts_of("val")
    whole, split = (CaptionSet(model, world.store, texts, budget).mean_loss(low=False) for budget in (9999, 1))
    assert whole == pytest.approx(split, rel=1e-6)


def test_token_losses_are_cross_entropy_even_for_hopeless_tokens():
    logits, targets = (60 * torch.randn(50, 49152)).requires_grad_(), torch.arange(50)
    ours, plain = token_losses(logits, targets), functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss @ torch.arange(50.0), logits)[0] for loss in (ours, plain)), atol=1e-4, rtol=1e-4
    )


def test_many_long_texts_of_one_image_are_spread_over_rows(world):
    examples = world.model().prompter.examples(
        ("image", "", text, ()) for text in ("x" * 200, "y" * 200, "z" * 200, "q" * 900, "k")
    )
    assert [len(example.turns) for example in examples] == [2, 1, 1, 1]
