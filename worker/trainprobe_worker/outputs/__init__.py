"""Stores everything that a launched job writes with its run.

`sync` uploads while the job runs, and `final_upload` once it has ended. `open_files` and
`readiness` decide which files are complete. `store` sends them, under the names from `naming`, with
a `manifest` from which the next attempt can `restore` them.
"""
