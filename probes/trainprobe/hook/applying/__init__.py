"""What `exec` and `launch` do at each optimizer step: apply their flags, guard, and record."""

#: Holds their flags, as JSON.
VARIABLE = "TRAINPROBE_APPLY"
