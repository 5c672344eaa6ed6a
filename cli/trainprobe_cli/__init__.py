"""The `trainprobe` command. Modules import what is heavy only when a command runs."""
