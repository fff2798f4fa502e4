"""The adapter's objective as autograd runs it, and data to run it on."""

import numpy as np
import torch
from torch.nn import functional


def plain_fit(adapter, embeddings, labels, anchors, *, epochs=300, lr=0.01, init_temp=0.07, seed=0):
    """The weights and the temperature."""
    weights = {name: torch.tensor(start, requires_grad=True) for name, start in adapter.start(seed).items()}
    log_temperature = torch.tensor(np.log(init_temp), dtype=torch.float32, requires_grad=True)
    groups = [{"params": list(weights.values()), "weight_decay": adapter.weight_decay}, {"params": [log_temperature]}]
    optimizer = torch.optim.Adam(groups, lr=lr)
    x, classes, labels = torch.tensor(embeddings), functional.normalize(torch.tensor(anchors)), torch.tensor(labels)
    for _ in range(epochs):
        optimizer.zero_grad()
        change = x @ weights["W"].T if adapter.full else weights["diag"] * x + x @ weights["V"] @ weights["U"].T
        functional.cross_entropy(
            functional.normalize(x + change) @ classes.T / log_temperature.exp(), labels
        ).backward()
        optimizer.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}, float(log_temperature.detach().exp())


def clustered(classes, each, dim, *, seed=0, alignment=0.25, noise=0.8):
    """Embeddings, labels and anchors. The anchors point only partly at their classes, as a text tower's do."""
    generator = np.random.default_rng(seed)
    centres, strays, (image_side, text_side) = (generator.normal(size=(count, dim)) for count in (classes, classes, 2))
    labels = np.tile(np.arange(classes), each)
    embeddings = 2 * image_side + centres[labels] + noise * generator.normal(size=(len(labels), dim))
    anchors = 2 * text_side + alignment * centres + (1 - alignment) * strays
    return embeddings.astype(np.float32), labels, anchors.astype(np.float32)
