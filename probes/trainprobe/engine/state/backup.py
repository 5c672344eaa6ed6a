"""Copies of tensors' values: in host memory, in a file, or on the tensors' device."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Literal

import torch
from torch import Tensor

from trainprobe.engine.ranks import RANKS, shard_of
from trainprobe.errors import ProbeError
from trainprobe.words import size

#: Where a copy is kept. "auto" prefers memory. "aside" prefers the disk, for what is read back only
#: once. "device" saves a GPU the transfer to the host, for what is small and copied often.
Place = Literal["auto", "aside", "memory", "disk", "device"]
_ALWAYS_FITS = 64 * 2**20
_SHARE_OF_FREE_ROOM = 0.25


class TensorBackup:
    """A copy of some tensors. Its file has no name, so even a killed process leaves nothing."""

    def __init__(self, tensors: list[Tensor], place: Place) -> None:
        self._tensors = tensors = list(map(shard_of, tensors))
        self._devices = [tensor.device for tensor in tensors]
        self._copies: list[Tensor] = []
        self._file: IO[bytes] | None = None
        if place == "device":
            self._copies = [tensor.detach().clone() for tensor in tensors]
            return
        total = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        copies = (tensor.detach().to("cpu", copy=True) for tensor in tensors)
        if _goes_in_memory(total, place):
            self._copies = list(copies)
            return
        try:
            self._write(copies)
        except (OSError, RuntimeError) as error:
            self.close()
            raise ProbeError(
                f"A snapshot of {size(total)} could not be written to {tempfile.gettempdir()}: "
                f'{error}. Set TMPDIR to a larger disk, or use snapshot="memory".'
            ) from error

    @torch.no_grad()
    def restore(self) -> None:
        for tensor, device, saved in zip(self._tensors, self._devices, self._read(), strict=True):
            if tensor.layout is not torch.strided and tensor.device == device:
                tensor.copy_(saved)
            elif (tensor.device, tensor.shape, tensor.dtype) != (device, saved.shape, saved.dtype):
                tensor.data = saved.to(device, copy=True)
            elif not _is_expanded(tensor):  # an expanded tensor cannot have been written to
                tensor.data.copy_(saved)

    def close(self) -> None:
        self._copies = []
        if self._file:
            self._file.close()

    def _write(self, copies: Iterator[Tensor]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        for saved in copies:
            # The older format can be read back one tensor at a time from a shared file.
            torch.save(saved, self._file, _use_new_zipfile_serialization=False)
        self._file.flush()

    def _read(self) -> Iterator[Tensor]:
        if self._file is None:
            yield from self._copies
            return
        self._file.seek(0)
        for _ in self._tensors:
            yield torch.load(self._file, weights_only=False)  # only this object can reach the file


def _is_expanded(tensor: Tensor) -> bool:
    return any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _goes_in_memory(total: int, place: Place) -> bool:
    if place in ("memory", "disk") or total < _ALWAYS_FITS:
        return place != "disk"
    disk = shutil.disk_usage(tempfile.gettempdir()).free
    if place == "aside" and total < _SHARE_OF_FREE_ROOM * disk:
        return False
    if (free := RANKS.free_memory) is None:
        import psutil  # imported late, since a command's environment may lack it

        free = psutil.virtual_memory().available
    return total < _SHARE_OF_FREE_ROOM * free
