"""Fine-tune distilgpt2 on Python's reference manual, which comes with Python."""

from pydoc_data.topics import topics

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
)

MODEL = "distilbert/distilgpt2"
(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()

tokens = AutoTokenizer.from_pretrained(MODEL)(" ".join(" ".join(topics.values()).split())).input_ids
rows = [{"input_ids": row, "labels": row} for row in torch.tensor(tokens).unfold(0, 16, 16)]
model = AutoModelForCausalLM.from_pretrained(MODEL).requires_grad_(False)
model.transformer.h[-1].requires_grad_(True)  # only the last block, so that a CPU will do
trainer = Trainer(model, args, train_dataset=rows[64:], eval_dataset=rows[:64])
trainer.train()
trainer.save_model()
print(trainer.evaluate())
