"""A job's workspace: it sees its project as a shell would, and the user's own folder never changes.

`workspace` builds that view, with `mirroring` where it cannot be mounted. `changes` tells what the
job has written there, and puts it back for the next attempt.
"""
