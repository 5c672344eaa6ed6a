"""A small character-level transformer on the King James Bible."""

import gzip
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

ALPHABET = 128
HELD_OUT = 512


class Transformer(nn.Module):
    def __init__(self, width: int, depth: int, context: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(ALPHABET, width)
        self.positions = nn.Parameter(torch.randn(context, width))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(depth)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, ALPHABET))

    def forward(self, text: Tensor) -> Any:
        mask = nn.Transformer.generate_square_subsequent_mask(text.size(1), text.device)
        x = self.characters(text) + self.positions
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.head(x)


def next_character_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def workload(
    batch_size: int = 32, width: int = 64, depth: int = 2, context: int = 32
) -> dict[str, Any]:
    text = gzip.decompress((Path(__file__).parent / "data" / "kjv.txt.gz").read_bytes())
    codes = torch.frombuffer(bytearray(text), dtype=torch.uint8).long()
    windows = codes.unfold(0, context + 1, context)
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    train, val = (
        TensorDataset(rows[:, :-1], rows[:, 1:])
        for rows in (windows[HELD_OUT:], windows[:HELD_OUT])
    )
    model = Transformer(width, depth, context)
    return {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters(), 1e-3, (0.9, 0.95), weight_decay=0.1),
        "train": DataLoader(train, batch_size, shuffle=True, drop_last=True),
        "val": DataLoader(val, 128),
        "loss": next_character_loss,
        "steps": 1400,
    }
