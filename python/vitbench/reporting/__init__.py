"""One module an output. Each reads a result and nothing else."""
