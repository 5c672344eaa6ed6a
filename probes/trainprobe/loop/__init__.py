"""The code that runs inside each rank of a probed command. It needs only torch.

A probe needs to take training steps on demand, but a script takes them in its own loop. This
package turns that loop into a `Workload`. Start reading at `inspection.py`, which runs the phases:

1. **Hook.** Before the script starts, `start.py` installs a `Watcher` (`watcher.py`). It intercepts
   `backward`, `optimizer.step`, fetching a batch and the like, and passes each call to the current
   phase's `LoopHandler`, which decides whether the call is really made.
2. **First steps.** `first_steps.py` watches three optimizer steps, to learn what a step consists
   of and where its batches come from.
3. **Dry run.** `dry_run.py` runs the loop to its end with cached outputs (`output_cache.py`) and no
   backward pass, to learn its length and learning rate schedule. If time runs out,
   `extrapolation.py` computes the rest. `conclusions.py` sums it up as a `RealRun` (`real_run.py`).
4. **Serve.** The script never gets past its loop. The rank stays inside the last intercepted call,
   and executes the probe's calls as they arrive over a socket (`link.py`). When the probe asks for
   a step, `driver.py` has `step_runner.py` execute the loop's body (`body.py`) once more.

The other modules each read one thing from the running script:

    loops.py            the `for` and `while` statements that it is in
    variables.py        its variables
    flag_finder.py      its command-line flags, each a `Flag` (`flags.py`)
    batches.py          its loaders
    batch_functions.py  a function such as `get_batch("train")`, in place of a loader
    validation.py       its validation data
    trainers.py         the plan of a Hugging Face or Lightning Trainer

`trainprobe.commands` is the other side, which runs in the probe's process. It sends a
`StartOptions` (`start_options.py`).
"""
