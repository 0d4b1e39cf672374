"""Export a fine-tuned checkpoint as a bundle, after checking that its graph has the same logits.

The int8 and fp16 graphs are kept if they pass the precision check. With --data, both checks use
that source's validation patients. Without it, int8 is kept but is not the default precision.
"""

import argparse
from pathlib import Path

from behrt.cli import add_source_options, run_command
from behrt.sources.detection import open_source
from behrt.system.console import log_info


def main() -> None:
    parser = argparse.ArgumentParser("python -m model_export", description=__doc__)
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    parser.add_argument("--out", required=True, type=Path, metavar="BUNDLE")
    add_source_options(parser, required=False)
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle at --out")
    arguments = parser.parse_args()
    # Imported lazily, so that `run_command` can report a missing extra.
    from model_export.bundle import export_bundle

    source = open_source(arguments.data, arguments.layout) if arguments.data else None
    max_error = export_bundle(arguments.checkpoint, arguments.out, source, arguments.overwrite)
    log_info(f"Wrote {arguments.out}; the maximum error of its fp32 logits is {max_error:.1e}")


if __name__ == "__main__":
    run_command(main)
