"""What `exec` and `launch` do at each optimizer step: apply their flags, guard, and record.

`interceptor.py` patches torch so that every `optimizer.step()` goes through a `Stepper`. Start at
`stepper.py`, which uses the other modules:

    flags.py      the flags, and how to stop a run when one cannot be applied
    schedule.py   the learning rate of each step, relative to the script's peak (`peak_lr.py`)
    groups.py     puts that learning rate into the parameter groups, for one step only
    gradients.py  the gradient norm, `--clip` and `--grow-batch`
    guard.py      `--guard`. It detects a loss spike (`loss_history.py`), and rolls back to a
                  copy of the weights (`snapshot.py`)
    recording.py  logs the loss, the learning rate and the guard's events to the run
"""

#: The environment variable that holds the flags, as JSON.
VARIABLE = "TRAINPROBE_APPLY"
