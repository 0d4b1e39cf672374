"""The training loop, objectives, optimizers and knowledge distillation."""
