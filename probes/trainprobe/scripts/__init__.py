"""An unchanged training script as a workload, and its own command line as the answer.

`survey` starts the script to learn what its real run is. A framework's Trainer then gives the
workload at once, and a loop written by hand is started again under a `Driver`. `advice` starts it a
last time, with the advised command. `session` does all of that around one probe.
"""
