"""What the hook does in each rank of a command that is being probed. It needs only torch.

A `Watcher` passes the training loop's calls to a handler. `FirstSteps` notes the loop's habits,
and a `DryRun` runs it to its end without training. The script never goes further: from there, the
rank takes the probe's calls over its `Link`, and a `Driver` runs the `LoopBody` for each of them.
`Inspection` does all of that in order.
"""
