"""The server's and the worker's own logs."""

import logging

from trainprobe_worker.settings import SharedSettings


def configure_logging(settings: SharedSettings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for package in ("trainprobe_server", "trainprobe_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
