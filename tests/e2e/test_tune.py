"""gpussl tune, and those who read its file."""

import subprocess

from support import BUILD, environment, run

GPUSSL = BUILD / "gpussl"


def test_provider_and_daemon_read_what_tune_wrote(device, folder, daemon):
    file = folder / "new" / "tuning"
    result = run(GPUSSL, "tune", "--device", device, "--out", file)
    assert result.returncode == 0, result.stderr
    assert "[9/9]" in result.stderr
    assert result.stdout.count("RSA-") == 4 and "workers" in result.stdout
    assert [each.name for each in file.parent.iterdir()] == ["tuning"]
    numbers = dict(line.split(" = ") for line in file.read_text().splitlines() if " = " in line)
    assert (int(numbers["rsa4096.lowest_batch"]) == 1) == (device != "emulator")

    options = ["check", "--config", BUILD / "openssl.cnf"]
    checked = run(GPUSSL, *options, GPUSSL_DEVICE=device, GPUSSL_TUNING=file)
    assert f"ok    tuning: {file}\n" in checked.stdout
    daemon.start(GPUSSL_TUNING=file)
    assert daemon.status()["devices"][0]["tuning"] == str(file)

    file.write_text(file.read_text()[:-10])
    checked = run(GPUSSL, *options, GPUSSL_DEVICE=device, GPUSSL_TUNING=file)
    assert checked.returncode == 0
    assert f"note  tuning: built-in defaults, since {file} is damaged" in checked.stdout


def test_a_run_that_fails_or_is_interrupted_keeps_the_old_file(folder):
    file = folder / "tuning"
    file.write_text("old")
    result = run(GPUSSL, "tune", "--out", file, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and "driver" in result.stderr

    command = [GPUSSL, "tune", "--device", "emulator", "--out", file]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.PIPE, text=True) as tune:
        while "RSA" not in tune.stderr.readline():
            assert tune.poll() is None
        tune.terminate()
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [("tuning", "old")]
