"""`trainprobe sync`. With only the client installed, run `python -m trainprobe_client.sync`."""

import sys
from contextlib import closing

from trainprobe.words import counted
from trainprobe_client.files.saving import send_left_behind
from trainprobe_client.sending.delivery import SyncResult, send_abandoned
from trainprobe_client.sending.spool import Spool
from trainprobe_client.tracking import spool_folder
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import Credentials, find_credentials
from trainprobe_common.errors import ClientError


def sync() -> int:
    """Send what tracked runs left on this machine, print the results, and return an exit status."""
    transport = Transport(find_credentials())
    results = send_abandoned(transport, spool_folder())
    files = dict(send_left_behind(transport, spool_folder()))
    _print_results(results)
    _print_results(files, "files ")
    if not (results or files):
        print("Nothing is waiting to be sent.")
    return int(any(each.error or each.losses for each in [*results.values(), *files.values()]))


def sync_to(server: Credentials) -> None:
    """Send the runs that waited for this server to start. Those of other servers stay on disk."""
    waiting: dict[str, None] = {}
    for spool in Spool.abandoned(spool_folder()):
        if spool.header.url in ("", server.url):
            waiting[spool.header.attempt.run_id] = None
        spool.close(delete=False)
    if not waiting:
        return
    print(f"Sending {counted(len(waiting), 'run')} that waited on this disk.", flush=True)
    with closing(Transport(server)) as transport:
        for run_id in waiting:
            _print_results(send_abandoned(transport, spool_folder(), run_id))
            _print_results(dict(send_left_behind(transport, spool_folder(), run_id)), "files ")


def _print_results(results: dict[str, SyncResult], prefix: str = "") -> None:
    for run, result in results.items():
        notes = [f"incomplete. {loss}" for loss in result.losses]
        notes += [f"kept. {result.error}"] if result.error else []
        notes += [f"dropped. {result.dropped}"] if result.dropped else []
        print("\n".join(f"{run}: {prefix}{note}" for note in notes or ["sent."]), flush=True)


if __name__ == "__main__":
    try:
        sys.exit(sync())
    except (ClientError, OSError) as error:
        sys.exit(str(error))
