"""The jobs that import torch, and so run only in worker processes."""
