"""The families that start from pretrained weights."""

import copy
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.workloads import data
from benchmarks.workloads.data import MINILM, Rows, verses
from benchmarks.workloads.families import Task, language_model
from benchmarks.workloads.layers import LoRA, mlp, token_loss


def _pretrain(task: Task, steps: int) -> None:
    optimizer = torch.optim.AdamW(task.model.parameters(), 4e-3)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    inputs, targets = task.rows
    for rows in torch.randint(len(inputs) - task.held_out, (steps, 64)):
        optimizer.zero_grad()
        task.loss(task.model(inputs[rows]), targets[rows]).backward()
        optimizer.step()
        scheduler.step()


@cache
def _image_body(width: int) -> nn.Sequential:
    """Trained on the even classes."""
    images, classes = data.thumbnails()
    known = (classes % 2 == 0) & (torch.arange(len(classes)) < 50_000)
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        model = mlp(49, width, width, 10)
        _pretrain(Task(model, (images[known], classes[known])), 1500)
    return nn.Sequential(*list(model)[:-1])


@cache
def _language_model(width: int) -> nn.Sequential:
    """Trained on the text as it is written."""
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        model = language_model(width)
        _pretrain(Task(model, data.letters(5), token_loss), 1000)
    return model


def _adapt(model: nn.Module, rank: int, names: tuple[str, ...]) -> None:
    model.requires_grad_(False)
    for path, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear) and path.endswith(names):
            model.set_submodule(path, LoRA(layer, rank))


def tune_image(width: int) -> Task:
    model = nn.Sequential(copy.deepcopy(_image_body(width)), nn.Linear(width, 10))
    return Task(model, data.thumbnails())


def tune_letters(width: int) -> Task:
    """Fine-tune on the text read backwards."""
    model = copy.deepcopy(_language_model(width // 2))
    return Task(model, data.letters(5, backwards=True), token_loss)


def lora_letters(width: int) -> Task:
    task = tune_letters(width)
    _adapt(task.model, 4, ("qkv", "out", "mlp.1", "mlp.3", "4"))
    return task


@cache
def _minilm() -> tuple[Any, Rows]:
    """MiniLM's last layer, and what the frozen layers under it make of each verse's opening."""
    from transformers import AutoModel

    with torch.random.fork_rng(), torch.no_grad():
        model = AutoModel.from_pretrained(MINILM, attn_implementation="eager").eval()
        tokens, quarters = (column[:4096] for column in verses())
        states = [
            model(part[:, :10], output_hidden_states=True).hidden_states[-2]
            for part in tokens.split(512)
        ]
    return model.encoder.layer[-1], (torch.cat(states), quarters)


class _FirstToken(nn.Module):
    """A BERT layer's attention, computed only for the token that a classifier reads."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = copy.deepcopy(layer.attention)
        self.query, self.value = attention.self.query, attention.self.value
        self.key = attention.self.key
        self.dense, self.norm = attention.output.dense, attention.output.LayerNorm
        self.heads = attention.self.num_attention_heads

    def forward(self, x: Tensor) -> Any:
        query = self.query(x[:, 0]).unflatten(1, (self.heads, -1))
        keys, values = (part(x).unflatten(2, (self.heads, -1)) for part in (self.key, self.value))
        weights = ((query.unsqueeze(1) * keys).sum(-1) / query.shape[-1] ** 0.5).softmax(1)
        return self.norm(x[:, 0] + self.dense((weights.unsqueeze(-1) * values).sum(1).flatten(1)))


def tune_minilm(width: int) -> Task:
    """The query and output projections of the last attention layer, and a new head."""
    layer, rows = _minilm()
    attention = _FirstToken(layer)
    attention.key.requires_grad_(False)
    attention.value.requires_grad_(False)
    head = nn.Linear(attention.dense.out_features, 4)
    return Task(nn.Sequential(attention, head), rows, held_out=1024)


def lora_minilm(width: int) -> Task:
    task = tune_minilm(width)
    _adapt(task.model.get_submodule("0"), width // 8, ("query", "value"))
    return task
