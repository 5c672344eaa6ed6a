"""`--dry-run`: list what a command would upload."""

from trainprobe.examples import EXAMPLES
from trainprobe.reporting.terminal import plain
from trainprobe.words import size
from trainprobe.workloads.script import Script
from trainprobe_cli import output
from trainprobe_client.bundle import Bundle, gather


def list_upload(target: str | Script | None) -> None:
    """Print each file with its size. With no target, list the project of the current folder."""
    if target in EXAMPLES:
        return output.log(f"`{target}` is built in, so nothing would be uploaded.")
    bundle = gather(target)[0] if target else Bundle.around(None)
    for name, length in bundle.sizes.items():
        output.out.print(plain(f"{size(length):>9}  {name}"), soft_wrap=True)
    bundle.check()
    return output.log(f"Would upload {bundle}")
