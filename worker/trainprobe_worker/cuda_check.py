"""Run in a job's environment: prints the GPU as torch sees it, or exits with why it cannot."""

import json
import sys

# Someone else is using the GPU, which passes. Its slot waits for that.
_IN_USE = ("out of memory", "busy or unavailable")


def main() -> None:
    import torch

    try:
        gpu = torch.cuda.get_device_properties(0)
    except (AssertionError, RuntimeError) as error:
        sys.exit(
            f"torch {torch.__version__} says: {' '.join(str(error).split()).rstrip('.')}. Install "
            "a build of torch for the CUDA version that `nvidia-smi` shows (cu126 for 12, cu130 "
            "for 13), or update the driver. Under compose, TORCH_BUILD in .env names the build."
        )
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        if "no kernel image" in reason:
            sys.exit(_which_build(torch.__version__, gpu.major, gpu.minor))
        if not any(words in reason for words in _IN_USE):
            sys.exit(f"its first kernel failed ({reason}). See what `nvidia-smi` says of it.")
    print(json.dumps({"description": gpu.name, "memory_gb": gpu.total_memory / 1e9}))


def _which_build(version: str, major: int, minor: int) -> str:
    """CUDA 13 dropped the GPUs before Turing, and PyTorch's 12.6 builds end with Hopper."""
    problem = f"torch {version} has no kernels for its compute capability, {major}.{minor}."
    if major < 5:
        return f"{problem} No build of torch has. Leave it out of --gpus."
    build = "cu126" if (major, minor) < (7, 5) else "cu130"
    return (
        f"{problem} Install the {build} build: `pip install --force-reinstall torch --index-url "
        f"https://download.pytorch.org/whl/{build}`. Under compose, set TORCH_BUILD={build} in "
        ".env and build again."
    )


if __name__ == "__main__":
    main()
