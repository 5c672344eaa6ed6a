"""Storing and reading a run's points.

New points go to `pending`, one row for each batch. `runs.compaction` later moves them into chunks.
`series` reads one attempt's points from both, and `stitching` joins the attempts.
"""
