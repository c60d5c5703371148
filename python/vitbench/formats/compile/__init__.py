"""`torch.compile`, which leaves no file: each launch compiles the model in its first call."""
