"""Results with only the keys that the contract names."""

import datetime
import json
import math
import random

from vitbench.cli.main import main

FIRST_NIGHT = datetime.datetime(2026, 1, 1, 3)


def created(night):
    return (FIRST_NIGHT + datetime.timedelta(days=night)).strftime("%Y-%m-%dT%H:%M:%SZ")


def case(name, slowdown=1.0, pace=1.0, noise=0.0, generator=None, samples=5, kinds=(), **keys):
    """`slowdown` is the case's own, and `pace` the whole machine's."""
    generator = generator or random.Random(0)
    factors = [slowdown * math.exp(generator.gauss(0, noise)) for _ in range(3)]
    launches = [{"wall_us": [round(1000 * factor * pace, 2)] * samples, "speedup": 1.2 / factor} for factor in factors]
    return {
        "id": name,
        "model": name,
        "format": "aoti",
        "route": "export",
        "device": "cuda",
        "precision": "float16",
        "batch": 1,
        "size": [224, 224],
        "artifact": "model.pt2",
        "verdict": "ok",
        "findings": [{"kind": kind, "message": "said", "remedy": "do"} for kind in kinds],
        "parity": {"error": 0.001, "allowed": 0.003},
        "latency": {"median_us": 1000 * slowdown * pace, "speedup": 1.2 / slowdown, "launches": launches},
        **keys,
    }


def result(cases, night=0, **environment):
    setting = {"torch": "2.14.1", "device_name": "H100", **environment}
    return {"schema": 1, "created": created(night), "environment": setting, "cases": cases}


def write(file, content):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))
    return file


def command(folder, *arguments):
    """The exit code, and the changes by id and word."""
    code = main([*map(str, arguments), "--json", str(folder / ".out.json")])
    changes = json.loads((folder / ".out.json").read_text())["changes"] if (folder / ".out.json").exists() else []
    return code, {(change["id"], change["change"]): change for change in changes or []}
