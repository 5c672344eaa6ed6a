"""Probing a user's command. This side runs in the probe's process; `trainprobe.loop` is the other.

Start reading at `session.py`, which opens the command as a workload, runs a probe on it, and turns
the probe's recipe into a command.

Running the command:

    inspecting.py       starts it, and waits for its dry run
    process.py          its processes and their output
    ranks.py            the sockets to its ranks, over which the probe makes its calls

Advising:

    flags.py            which of its flags set the learning rate, the batch size and so on
    advice.py           writes the advised command, and starts it to see that the flags work
    finished_runs.py    which tracked runs were of the same command

Explaining a failure, which the worker does too:

    console_failure.py  from the command's output
    crashes.py          from a signal or a stack dump
"""
