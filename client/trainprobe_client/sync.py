"""`trainprobe sync`. With only the client installed, it is `python -m trainprobe_client.sync`."""

import sys

from trainprobe_client.files.saving import send_left_behind
from trainprobe_client.sending.delivery import send_abandoned
from trainprobe_client.tracking import spool_folder
from trainprobe_client.transport import Transport
from trainprobe_common.credentials import find_credentials
from trainprobe_common.errors import ClientError


def sync() -> int:
    """Send what tracked runs left on this machine, print each result, and give the exit status."""
    transport = Transport(find_credentials())
    results = send_abandoned(transport, spool_folder())
    files = dict(send_left_behind(transport, spool_folder()))
    for what, of_runs in (("", results), ("files ", files)):
        for run, result in of_runs.items():
            notes = [f"incomplete. {loss}" for loss in result.losses]
            notes += [f"kept. {result.error}"] if result.error else []
            notes += [f"dropped. {result.dropped}"] if result.dropped else []
            print("\n".join(f"{run}: {what}{note}" for note in notes or ["sent."]))
    if not (results or files):
        print("Nothing is waiting to be sent.")
    return int(any(each.error or each.losses for each in [*results.values(), *files.values()]))


if __name__ == "__main__":
    try:
        sys.exit(sync())
    except (ClientError, OSError) as error:
        sys.exit(str(error))
