"""Prints the GPU as a job's torch sees it, or exits with the reason that torch cannot use it."""

import json
import sys

# These errors mean that someone else is using the GPU. That is temporary, so the check passes.
_IN_USE = ("out of memory", "busy or unavailable")


def main() -> None:
    import torch

    try:
        gpu = torch.cuda.get_device_properties(0)
    except (AssertionError, RuntimeError) as error:
        sys.exit(
            f"torch {torch.__version__} reports: {' '.join(str(error).split()).rstrip('.')}. "
            "Install a build of torch for the CUDA version that `nvidia-smi` shows (cu126 for 12, "
            "cu130 for 13), or update the driver. Under compose, TORCH_BUILD in .env names the "
            "build."
        )
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if "no kernel image" in reason:
            sys.exit(_explain_missing_kernels(torch.__version__, gpu.major, gpu.minor))
        if not any(words in reason for words in _IN_USE):
            sys.exit(f"its first kernel failed ({reason}). Check it with `nvidia-smi`.")
    print(json.dumps({"description": gpu.name, "memory_gb": gpu.total_memory / 1e9}))


def _explain_missing_kernels(version: str, major: int, minor: int) -> str:
    """Name a torch build for this GPU. CUDA 13 begins with Turing, and 12.6 ends with Hopper."""
    problem = f"torch {version} has no kernels for its compute capability, {major}.{minor}."
    if major < 5:
        return f"{problem} No build of torch supports it. Leave it out of --gpus."
    build = "cu126" if (major, minor) < (7, 5) else "cu130"
    return (
        f"{problem} Install the {build} build: `pip install --force-reinstall torch --index-url "
        f"https://download.pytorch.org/whl/{build}`. Under compose, set TORCH_BUILD={build} in "
        ".env and build again."
    )


if __name__ == "__main__":
    main()
