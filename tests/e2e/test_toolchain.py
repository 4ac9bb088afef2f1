"""Building on hosts unlike this one. Stand-ins play their drivers, compilers and headers."""

import os
import re
import shutil
import sys

import pytest
from support import BUILD, ROOT, run

# Nothing is fetched or installed, and only the folder's own compilers are seen.
PRELUDE = """
cd "$1" && source .scripts/setup.sh
TOOLS=$2/tools PATH=$2/bin
conda_install() { echo "fetch $2"; }
pip_install() { echo "fetch wheels" && mkdir -p "$TOOLS/cuda/nvidia/cu13"; }
install_packages() { echo "install $*"; }
"""
TOOLS = ("as", "cc", "ld", "ln", "mkdir", "rm", "sed")


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def write_nvcc(path, release):
    return write_program(path, f"echo 'Cuda compilation tools, release {release}, V{release}.1'")


def set_up(folder, script, driver=None, nvcc=None, gcc=12):
    """`driver` is the version of CUDA that it runs, as the driver gives it."""
    write_program(folder / "bin/c++", f"echo {gcc}")
    for tool in TOOLS:
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    if nvcc:
        write_nvcc(folder / "bin/nvcc", nvcc)
    # A library that fails hides this host's own driver, as none would.
    source = f"int cuDriverGetVersion(int* v) {{ *v = {driver or 0}; return {int(not driver)}; }}"
    made = run("cc", "-shared", "-xc", "-", "-o", folder / "libcuda.so.1", stdin=source)
    assert made.returncode == 0, made.stderr
    variables = {"LD_LIBRARY_PATH": folder, "CUDACXX": "", "CUDAHOSTCXX": "", "NEWEST_CUDA": ""}
    command = ["bash", "-euo", "pipefail", "-c", PRELUDE + script, "-", ROOT, folder]
    result = run(*command, **variables)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    ("driver", "nvcc", "chosen"),
    [
        (12020, None, "tools/cuda-12.9/bin/nvcc"),  # Debian 12's driver 535.
        (12020, "11.8", "tools/cuda-12.9/bin/nvcc"),  # With Debian 12's toolkit.
        (12040, "13.0", "tools/cuda-12.9/bin/nvcc"),
        (12040, "12.8", "bin/nvcc"),
        (13000, None, "tools/cuda/nvidia/cu13/bin/nvcc"),
        (13020, "12.0", "bin/nvcc"),
        (None, None, "tools/cuda-12.9/bin/nvcc"),
        (None, "13.0", "bin/nvcc"),
    ],
)
def test_the_toolkit_suits_the_driver(tmp_path, driver, nvcc, chosen):
    said = set_up(tmp_path, "require_nvcc; echo $CUDACXX", driver, nvcc).stdout
    assert said.splitlines()[-1] == str(tmp_path / chosen)
    assert ("fetch" in said) == chosen.startswith("tools")


def test_a_driver_that_is_too_old_for_any_toolkit_is_named(tmp_path):
    result = set_up(tmp_path, "require_nvcc", driver=11040)
    assert "older than 525" in result.stderr and "fetch cuda-nvcc-impl=12" in result.stdout


def test_packages_are_built_for_the_oldest_driver_with_a_gcc_that_its_nvcc_takes(tmp_path):
    script = "require_packaging_toolchain; echo $CUDACXX $CUDAHOSTCXX"
    said = set_up(tmp_path, script, driver=13020, nvcc="13.2", gcc=15).stdout.splitlines()
    assert "install g++-14" in said
    assert said[-1] == f"{tmp_path}/tools/cuda-12.9/bin/nvcc g++-14"


@pytest.mark.parametrize(("release", "kept"), [("13.0", False), ("12.4", True)])
def test_a_build_folder_keeps_its_nvcc_only_if_that_suits_the_driver(tmp_path, release, kept):
    earlier = write_nvcc(tmp_path / "earlier/nvcc", release)
    cache = tmp_path / "earlier/CMakeCache.txt"
    cache.write_text(f"CMAKE_CUDA_COMPILER:FILEPATH={earlier}\n")
    write_program(tmp_path / "bin/cmake", "")
    set_up(tmp_path, 'require_nvcc; configure "$2/earlier"', driver=12020)
    assert cache.exists() == kept


def configure(folder, lists, *options, **variables):
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.22)\n{lists}")
    return run("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *options, **variables)


# What glibc 2.43 adds, under the condition that it has.
NEWER_GLIBC = """
#include_next <bits/mathcalls.h>
#ifndef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 1
#endif
#if __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
__MATHCALL(rsqrt,, (_Mdouble_ __x));
__MATHCALL(sinpi,, (_Mdouble_ __x));
#endif
"""


def test_nvcc_compiles_with_the_headers_of_a_newer_glibc(tmp_path):
    (tmp_path / "include/bits").mkdir(parents=True)
    (tmp_path / "include/bits/mathcalls.h").write_text(NEWER_GLIBC)
    write_program(tmp_path / "bin/getconf", "echo glibc 2.43")
    (tmp_path / "kernel.cu").write_text("__global__ void Kernel() {}\n")
    nvcc = re.search(r"^CMAKE_CUDA_COMPILER:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)
    variables = {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "CPATH": tmp_path / "include",
        "CUDACXX": nvcc[1],
        "CUDAARCHS": "80-virtual",
    }
    if run(nvcc[1], "-cuda", "-o", os.devnull, tmp_path / "kernel.cu", **variables).returncode == 0:
        pytest.skip("this nvcc agrees with those headers by itself")

    lists = f"include({ROOT}/cuda/gpu/glibc/glibc.cmake)\nproject(trial CUDA)\n"
    result = configure(tmp_path, lists + "add_library(kernel OBJECT kernel.cu)", **variables)
    assert result.returncode == 0, result.stderr
    result = run("cmake", "--build", tmp_path / "build", **variables)
    assert result.returncode == 0, result.stdout


@pytest.fixture
def free_threaded(tmp_path):
    """Variables under which this Python says that it is free-threaded."""
    # sysconfig finds its data by the true flags.
    pretend = "import sys, sysconfig; sysconfig.get_config_vars(); sys.abiflags = 't'"
    (tmp_path / "sitecustomize.py").write_text(pretend)
    if not (BUILD / "python/gpussl").exists():
        pytest.skip("the build found no Python.h")
    return {"PYTHONPATH": f"{tmp_path}:{BUILD}/python"}


def test_a_free_threaded_python_is_left_out_of_the_build_and_gets_no_wheel(tmp_path, free_threaded):
    lists = f"project(trial C)\nadd_subdirectory({ROOT}/batching/python python)"
    result = configure(tmp_path, lists, **free_threaded)
    assert result.returncode == 0 and "free-threaded" in result.stderr, result.stderr
    assert "gpussl_python" not in (tmp_path / "build/build.ninja").read_text()
    result = configure(tmp_path, lists, "-DSKBUILD=2", **free_threaded)
    assert result.returncode != 0 and "free-threaded" in result.stderr


def test_a_free_threaded_python_gets_an_error_from_the_import(free_threaded):
    result = run(sys.executable, "-c", "import gpussl", **free_threaded)
    assert result.returncode == 1
    assert "ImportError: gpussl does not work in a free-threaded Python" in result.stderr
