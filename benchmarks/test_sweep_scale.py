"""Ten times the models cost at most eleven times the time, and the host stays under 300 MB."""

import contextlib
import time

from vitbench.system import machine


def sweep(project, count):
    (project.folder / "many.py").write_text(
        "import tiny\n" + " = ".join(f"m{n}" for n in range(count)) + " = tiny.vit\n"
    )
    models = [f"many.py:m{number}" for number in range(count)]
    start, peak_bytes, disk_bytes = time.perf_counter(), 0, 0
    host = project.start("sweep", *models, "--format=torchscript", "--device=cpu", "--parity-only", "--json=out.json")
    while host.poll() is None:
        peak_bytes = machine.peak_resident_bytes(host.pid) or peak_bytes
        with contextlib.suppress(FileNotFoundError):
            disk_bytes = max(disk_bytes, sum(file.stat().st_size for file in project.scratch.rglob("*")))
        time.sleep(0.2)
    assert host.returncode == 0, host.communicate()[0]
    seconds = time.perf_counter() - start
    print(f"\n{count} models: {seconds:.1f} s, {peak_bytes / 1e6:.0f} MB of memory, {disk_bytes / 1e6:.1f} MB of disk")
    return seconds, peak_bytes


def test_a_sweep_scales(project):
    sweep(project, 1)  # It may have to build the runner.
    (few_seconds, _), (many_seconds, peak_bytes) = sweep(project, 6), sweep(project, 60)
    assert many_seconds <= 11 * few_seconds
    assert peak_bytes < 300e6
