"""What the tests' fork server imports once."""

import gc
import importlib

gc.disable()
for name in (
    *("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.optim", "lightning", "peft"),
    *("transformers.trainer", "trainprobe.loop.inspection", "tests.support.applying"),
):
    importlib.import_module(name)
gc.freeze()
gc.enable()
