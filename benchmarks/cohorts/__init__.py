"""Converters from public data sets to sources that `training.finetune --data` reads."""
