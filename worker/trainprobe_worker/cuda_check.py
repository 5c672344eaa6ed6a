"""Run in a job's environment: prints the GPU as torch sees it, or exits with why it cannot."""

import json
import sys


def main() -> None:
    import torch

    try:
        gpu = torch.cuda.get_device_properties(0)
    except (AssertionError, RuntimeError) as error:
        sys.exit(f"torch {torch.__version__} says: {' '.join(str(error).split())}")
    print(json.dumps({"description": gpu.name, "memory_gb": gpu.total_memory / 1e9}))


if __name__ == "__main__":
    main()
