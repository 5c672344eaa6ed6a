"""Fine-tune distilgpt2 on a gzipped text, with the Hugging Face Trainer at its default settings.

It is the script for `long_run`, and knows nothing of trainprobe.
"""

import argparse
import gzip
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL, BLOCK, HELD_OUT = "distilbert/distilgpt2", 32, 256

parser = argparse.ArgumentParser()
parser.add_argument("text", type=Path)
parser.add_argument("--learning_rate", type=float, default=5e-5)
parser.add_argument("--max_steps", type=int, default=1800)
args = parser.parse_args()

tokens = AutoTokenizer.from_pretrained(MODEL)(gzip.decompress(args.text.read_bytes()).decode())
blocks = torch.tensor(tokens.input_ids).unfold(0, BLOCK, BLOCK)
order = torch.randperm(len(blocks), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": block, "labels": block} for block in blocks[order]]
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(MODEL),
    TrainingArguments(
        "out",
        learning_rate=args.learning_rate,
        max_steps=args.max_steps,
        per_device_train_batch_size=4,
        save_strategy="no",
        disable_tqdm=True,
    ),
    train_dataset=rows[HELD_OUT:],
    eval_dataset=rows[:HELD_OUT],
)
trainer.train()
print("Validation loss:", trainer.evaluate()["eval_loss"])
