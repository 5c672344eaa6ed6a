"""What a probe runs on, and the ways to find or build it.

A user names either a factory, which returns a `Workload`, or a `Script`, which
`trainprobe.commands` starts and turns into a workload.

Workloads:

    workload.py           `Workload`: a model, its optimizer and its data
    hooks.py              lets a workload's `step` act at other points of a training step
    hugging_face.py       a workload from a Hugging Face Trainer
    lightning/            a workload from a LightningModule
    recorded_schedule.py  a learning rate schedule that was recorded from the user's code
    defaults.py           what is assumed where a workload does not say

Factories:

    targets.py            finds, imports and calls the factory that `train.py:name` names
    script_guard.py       stops a factory's file from training on import

Scripts:

    script.py             `Script`: a training script, or a whole command
    launchers.py          finds the script within a command such as `torchrun ... train.py`
    flag_names.py         recognizes flags by their names
    finished_run.py       the result of an earlier, tracked run of the script

For both, `project.py` lists the project's files, which are uploaded and which key the cache.
"""
