"""gpussl estimate. Its figures follow the machine's speed, so only their relations are asserted."""

import json
import os

import pytest
from support import BUILD, run

GPUSSL = BUILD / "gpussl"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
# What a call to an H200 and its launch cost a core.
CALL_NS = {
    "RSA-2048": 107e3,
    "RSA-3072": 124e3,
    "RSA-4096": 139e3,
    "P-384": 76e3,
    "ML-DSA-65": 94e3,
}


def advice(stock, tuned, worthwhile):
    if stock >= worthwhile:
        return "gains"
    return "gains_if_tuned" if tuned >= worthwhile else "nothing"


def test_json_follows_from_the_costs_that_it_gives():
    core = min(os.sched_getaffinity(0))
    result = run("taskset", "-c", core, GPUSSL, "estimate", "--json", "--gpu", "h200", **NO_GPU)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    facts = ("version", "gpu", "cores", "stock_workers", "tuned_workers")
    assert [report[name] for name in facts] == [1, "H200", 1, 1, 8]
    assert [key["bits"] for key in report["keys"]] == [2048, 3072, 4096]
    assert report["other_keys"][0]["name"] == "P-384"
    for key in report["keys"] + report["other_keys"]:
        alone, stock, tuned = (key[f"{name}_per_s"] for name in ("default", "stock", "tuned"))
        assert alone == pytest.approx(1e9 / (report["handshake_ns"] + key["cpu_ns"]), abs=1)
        # One worker waits for each signature, and eight keep the core busy meanwhile. The CPU
        # serves where it is quicker.
        call = CALL_NS[key["name"]]
        waiting = report["handshake_ns"] + call + key["device_ns"]
        assert stock == pytest.approx(max(alone, 1e9 / waiting), abs=1)
        assert tuned == pytest.approx(
            max(alone, 1e9 / (report["crowded_handshake_ns"] + call)), abs=1
        )
        # The rates are rounded, so either advice may be given at a gain of just a quarter.
        assert key["advice"] in {advice(stock, tuned, 1.25 * alone + slack) for slack in (-2, 2)}


def test_table_names_its_gpu_and_needs_no_network():
    apart = ["unshare", "-rn"] if run("unshare", "-rn", "true").returncode == 0 else []
    result = run(*apart, GPUSSL, "estimate", **NO_GPU)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Assumed:   one NVIDIA H100" in result.stdout
    assert result.stdout.count("\nRSA-") == 3 and "ECDSA P-256 certificate" in result.stdout


def test_mldsa_has_a_row_where_openssl_has_it():
    newest = BUILD / "tools/openssl-3/lib"
    if not newest.exists():
        pytest.skip("tests/run.sh programs fetches the newest OpenSSL 3")
    result = run(GPUSSL, "estimate", LD_LIBRARY_PATH=newest, **NO_GPU)
    assert "\nP-384 " in result.stdout and "\nML-DSA-65 " in result.stdout


def test_a_gpu_that_was_never_measured_is_refused():
    result = run(GPUSSL, "estimate", "--gpu", "GTX 580")
    assert result.returncode == 2 and "measured only on: H100, H200" in result.stderr


def test_a_round_trip_holds_each_worker_and_one_gpu_serves_many_hosts():
    core = min(os.sched_getaffinity(0))
    words = ["estimate", "--json", "--round-trip", "40.5"]
    report = json.loads(run("taskset", "-c", core, GPUSSL, *words, **NO_GPU).stdout)
    assert report["round_trip_ns"] == 40_500_000
    for key in report["keys"]:
        assert 0 < key["stock_per_s"] <= 25 and key["stock_per_s"] < key["tuned_per_s"] <= 200
        assert key["front_ends"] > 900


@pytest.mark.parametrize("time", ["", "-1", "nan", "1e999", "0,2", "2 ms"])
def test_a_round_trip_that_is_no_time_is_refused(time):
    result = run(GPUSSL, "estimate", "--round-trip", time)
    assert result.returncode == 2 and "give milliseconds" in result.stderr
