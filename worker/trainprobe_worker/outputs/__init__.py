"""Keeping all that a launched job writes with its run.

`sync` chooses when to store, `open_files` and `readiness` tell which files are whole, `store` sends
them under the names from `naming`, and `manifest` lets the next attempt `restore` them.
"""
