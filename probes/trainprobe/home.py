"""Where trainprobe keeps its data."""

import os
from pathlib import Path


def data_folder() -> Path:
    """Return `TRAINPROBE_HOME`, or else the platform's folder for application data."""
    if home := os.environ.get("TRAINPROBE_HOME"):
        return Path(home).expanduser().absolute()

    import platformdirs

    return platformdirs.user_data_path("trainprobe", appauthor=False)
