"""The code that runs inside the user's own command, in the user's own environment.

It imports only the standard library and the user's torch, runs on Python 3.10, and uses relative
imports: `site/sitecustomize.py` loads this folder under another name, without `trainprobe`.
"""
