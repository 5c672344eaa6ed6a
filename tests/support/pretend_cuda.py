"""A pretend CUDA device for a CPU build: real numbers, CUDA's rules on placement.

A storage is tagged as being on the GPU. Mixing tagged and untagged tensors raises, and so does
`.numpy()`. `syncs` counts the reads from the device, for each line of the library. Kernels, memory
and streams are not modelled.
"""

import collections
import contextlib
import sys
from unittest import mock

import torch
import torch._dynamo
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")


def _store(t):
    return (t if t.layout is torch.strided else t._values()).untyped_storage()


def on_gpu(t):
    return not torch.nn.parameter.is_lazy(t) and getattr(_store(t), "gpu", False)


def tag(x):
    for t in tree_leaves(x):
        if isinstance(t, Tensor) and not torch.nn.parameter.is_lazy(t):
            _store(t).gpu = True
    return x


READS = {"item", "tolist", "__float__", "__int__", "__bool__", "nonzero", "equal"}
MAY_MIX = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "backward",
    "grad",
    "view_as",
    "expand_as",
    "lstm",
    "gru",
    "__hash__",
}


class Mode(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.syncs = collections.Counter()

    def sync(self):
        f = sys._getframe(1)
        while f and "/trainprobe/" not in f.f_code.co_filename:
            f = f.f_back
        self.syncs[
            f"{f.f_code.co_filename.rpartition('trainprobe/')[2]}:{f.f_lineno}" if f else "?"
        ] += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            prop, t = getattr(func.__self__, "__name__", ""), args[0]
            if prop == "device":
                return GPU if on_gpu(t) else CPU
            if prop == "is_cuda":
                return on_gpu(t)
            if prop == "is_cpu":
                return not on_gpu(t)
            out = func(*args)
            return tag(out) if isinstance(out, Tensor) and on_gpu(t) else out
        if name in ("to", "cpu", "cuda"):
            return self.move(name, args[0], args[1:], kwargs)
        given = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        gpu = any(map(on_gpu, given))
        if name in ("numpy", "__array__") and gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if (gpu and name in READS) or (name == "copy_" and on_gpu(args[0]) != on_gpu(args[1])):
            self.sync()
        if name == "_pack_padded_sequence":
            if on_gpu(args[1]):
                raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor")
            data, sizes = func(*args)
            return (tag(data) if gpu else data), sizes
        indexing = name in ("__getitem__", "__setitem__") and on_gpu(args[0])
        host = [
            t
            for t in given
            if not on_gpu(t)
            and not torch.nn.parameter.is_lazy(t)
            and (t.dim() or name in ("stack", "cat"))
        ]
        if gpu and host and name not in MAY_MIX and not indexing:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({name})"
            )
        if kwargs.get("device") is not None:
            gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        out = func(*args, **kwargs)
        return (
            tag(out)
            if gpu and name not in ("copy_", "__set__") and not any(out is t for t in given)
            else out
        )

    def move(self, name, t, rest, kwargs):
        copy = kwargs.pop("copy", False)
        if name != "to":
            want, dtype = name == "cuda", None
        elif rest and isinstance(rest[0], Tensor):
            want, dtype = on_gpu(rest[0]), rest[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*rest, **kwargs)
            want = on_gpu(t) if device is None else device.type == "cuda"
        if on_gpu(t) and not want:
            self.sync()
        out = t.to(dtype or t.dtype, copy=copy or want != on_gpu(t))
        return tag(out) if want else out


@contextlib.contextmanager
def pretend_cuda():
    autocast = torch.autocast
    cuda = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "device_count": lambda: 1,
        "get_device_name": lambda *_: "Pretend",
        "get_rng_state_all": list,
        "manual_seed_all": lambda _: None,
        "synchronize": lambda *_: None,
        "empty_cache": lambda: None,
        "reset_peak_memory_stats": lambda *_: None,
        "max_memory_allocated": lambda *_: 1,
        "is_current_stream_capturing": lambda: False,
        "_lazy_init": lambda: None,
    }

    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch("torch.autocast", lambda _, *a, **k: autocast("cpu", *a, **k)),
        Mode() as mode,
    ):
        yield mode
