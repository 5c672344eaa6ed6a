"""Keeps a command from changing the real files, while it sees them as it would in a shell.

`kernel` does this with overlay mounts. Where a process may not mount, the command runs in a
`mirror` of the real folders, and `redirect` sends Python's file functions there. For a probe,
`probing` also switches off trackers and uploads.
"""
