"""The hook: the code that runs inside the user's command, in the user's Python environment.

It imports only the standard library and the user's torch, and runs on Python 3.10. Its imports are
relative, because `site/sitecustomize.py` loads this folder under another name, in environments
where `trainprobe` is not installed.
"""
