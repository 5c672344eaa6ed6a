"""A job's workspace: the job sees its project as a shell would, but the real folder never changes.

`workspace` builds that view, using `mirroring` where it cannot be mounted. `changes` lists what the
job has written there, and restores it for the next attempt. `traceless` gives a probed command such
a view of the whole disk, and `caches` carries its caches from one start to the next.
"""
