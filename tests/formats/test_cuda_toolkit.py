"""Which folder counts as a CUDA toolkit."""

import pytest

from vitbench.formats.inductor.cuda_toolkit import find_complete_toolkit


@pytest.fixture
def toolkit(tmp_path):
    for name in ("cuda_runtime.h", "cuda_fp16.h", "crt/host_config.h", "nv/target", "cuda.h"):
        (header := tmp_path / "toolkit" / "include" / name).parent.mkdir(parents=True, exist_ok=True)
        header.write_text("#define CUDA_VERSION 12080\n")
    return tmp_path / "toolkit"


def test_a_whole_toolkit_is_used_only_for_its_own_major_version(toolkit):
    assert [find_complete_toolkit({"CUDA_HOME": str(toolkit)}, version) for version in ("12.6", "13.0")] == [
        toolkit,
        None,
    ]


def test_a_toolkit_that_lacks_a_header_is_passed_over(toolkit):
    (toolkit / "include" / "nv" / "target").unlink()
    assert find_complete_toolkit({"CUDA_HOME": str(toolkit)}, "12.8") is None


def test_a_link_to_nvcc_leads_to_its_toolkit(toolkit, tmp_path):
    (nvcc := toolkit / "bin" / "nvcc").parent.mkdir()
    nvcc.touch(0o755)
    (tmp_path / "nvcc").symlink_to(nvcc)
    assert find_complete_toolkit({"PATH": str(tmp_path)}, "12.8") == toolkit
