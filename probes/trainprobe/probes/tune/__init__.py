"""The parts of a study that train. It has no `run`: `trainprobe.studies` calls these."""
