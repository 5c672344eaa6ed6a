"""Keeps a command from changing the real files, while it sees them as it would in a shell.

`kernel` does that with overlay mounts. Where a process may not mount, the command runs in a
`mirror` of the real folders, and `redirect` leads Python's file functions there.
"""
