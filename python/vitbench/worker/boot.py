"""Starts a job server in any interpreter: `python -I boot.py SOCKET [MODULE...]`.

The package is loaded by path. Putting its parent on `sys.path` would bring along the host's own torch.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("vitbench", Path(__file__).parents[1] / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["vitbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["vitbench"])

    from vitbench.worker.server import serve

    serve(int(sys.argv[1]), sys.argv[2:])
