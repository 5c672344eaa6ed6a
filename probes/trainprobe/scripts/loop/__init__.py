"""A training loop that was written by hand.

A `Watcher` passes the loop's calls to a handler. At the first start, `FirstSteps` notes its habits
and a `Rehearsal` races it to its end, which gives a `HandLoop`. At the second, a `LiveLoop` takes
`Turns` for a `Driver`, which is what the probe sees as a workload.
"""
