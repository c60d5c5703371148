"""Checks that exported Vision Transformers are right, and measures whether they are fast.

The public surface is the `vitbench` command and the names in `__all__`. Every subpackage is private.
"""

__all__ = ["__version__"]
__version__ = "0.1.0"
