"""Progress messages of command-line tools."""

import os
import sys


def log_info(*lines: str) -> None:
    """Write `lines` to standard error. Under torchrun, only rank 0 writes."""
    if lines and os.environ.get("RANK", "0") == "0":
        print(*lines, sep="\n", file=sys.stderr, flush=True)
