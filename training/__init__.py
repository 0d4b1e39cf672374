"""Pretraining, fine-tuning and evaluation on a site's records.

Each command imports its implementation after parsing its arguments, so that `--help` is fast and
`run_command` can report a missing `train` extra.
"""
