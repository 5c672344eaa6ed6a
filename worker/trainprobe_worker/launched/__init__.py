"""Runs a user's whole command, on a worker (`launch`) or in the user's terminal (`local`).

On a worker, `supervisor` watches the process. In a terminal, `foreground` does. Either way, `inbox`
receives what the command logs.
"""
