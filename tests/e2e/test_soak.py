"""nginx and HAProxy for minutes, with key files and held keys: tests/run.sh soak."""

import contextlib
import itertools
import os
import shutil
import signal
import statistics
import time
from pathlib import Path

import pytest
from proxy import Proxy
from support import BUILD, eventually, free_ports, make_certificate, run

SECONDS = float(os.environ.get("SOAK_SECONDS", 0))
KINDS = ("nginx", "haproxy", "haproxy-async")
# Each held key's options for openssl req, and its clients' protocols.
HELD = {
    "rsa": (["rsa:2048"], ["tls13", "rsa"]),
    "p256": (["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], ["tls13"]),
    "ed25519": (["ed25519"], ["tls13"]),  # It has no kernel, so the daemon's CPU signs.
}
ALLOWED_GROWTH = {"KiB": 1.05, "descriptors": 1.25, "GPU MiB": 1.0}


def usage_of(pids):
    """Resident memory includes what is pinned."""
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    usage = {
        "KiB": sum(int(status.split("VmRSS:")[1].split()[0]) for status in statuses),
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
    }
    if len(pids) == 1 and shutil.which("nvidia-smi"):
        query = ["--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        rows = dict(line.split(", ") for line in run("nvidia-smi", *query).stdout.splitlines())
        if rows.get(str(pids[0]), "").isdigit():
            usage["GPU MiB"] = int(rows[str(pids[0])])
    return usage


def expect_level(name, seconds, disturb, pids):
    """Disturbs again and again, and compares the last quarter's usage with the second's."""
    samples = []
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(samples) < 4:
        disturb()
        samples.append(usage_of(pids))
    quarter = len(samples) // 4
    for kind in samples[0]:
        early = statistics.median(each[kind] for each in samples[quarter : 2 * quarter])
        late = statistics.median(each[kind] for each in samples[-quarter:])
        print(f"{name}, {len(samples)} times: {early:.0f} and then {late:.0f} {kind}")
        assert late <= early * ALLOWED_GROWTH[kind], (name, kind)


def hold_new_keys(proxy):
    """Each takes the place of an earlier one, which the old workers go on using."""
    for kind, (options, _) in HELD.items():
        key, reference = proxy.folder / f"{kind}.pem", proxy.folder / f"{kind}.ref"
        request = ["req", "-x509", "-nodes", "-subj", "/CN=held", "-keyout", "-", "-newkey"]
        key.write_text(run("openssl", *request, *options).stdout)
        add = ["key", "add", f"{proxy.folder.name}-{kind}", "--keys", proxy.folder.parent / "keys"]
        users = ["--allow", "nobody", "--allow", os.geteuid()]
        result = run(BUILD / "gpussl", *add, "--in", key, "--out", reference, "--replace", *users)
        assert result.returncode == 0, result.stderr


def serve_held_keys(proxy, ports):
    hold_new_keys(proxy)
    for kind, port in ports.items():
        file = proxy.folder / f"{kind}.ref"
        proxy.add_configuration(
            nginx=f"server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {file};"
            f" ssl_certificate_key {file}; return 200 x; }}",
            haproxy=f"frontend {kind}\n bind 127.0.0.1:{port} ssl crt {file}\n"
            " http-request return status 200 content-type text/plain string x",
        )


def make_proxy(kind, folder, daemon):
    """Its second port has a response long enough for AES and HMAC to reach the device."""
    folder.mkdir()
    proxy = Proxy(kind, folder, daemon.device)
    proxy.variables["GPUSSL_DEADLINE_MS"] = 200
    daemon.options += ["--socket", folder / "gpussl.sock"]
    own, body = folder / "certs/localhost.pem", "x" * 2000
    proxy.add_configuration(
        nginx=f"server {{ listen 127.0.0.1:{proxy.second_port} ssl; ssl_certificate {own};"
        f" ssl_certificate_key {own}; return 200 {body}; }}",
        haproxy=f"frontend long\n bind 127.0.0.1:{proxy.second_port} ssl crt {own}\n"
        f" http-request return status 200 content-type text/plain string {body}",
    )
    # HAProxy's cache of sessions would otherwise take the whole run to fill, and look like a leak.
    proxy.add_configuration(nginx="", haproxy="global\n tune.ssl.cachesize 100")
    return proxy


@pytest.mark.skipif(not SECONDS, reason="tests/run.sh soak runs this")
def test_soak(daemon, folder):
    if daemon.device == "emulator" and shutil.which("nvidia-smi"):
        pytest.skip("the GPU has the soak")
    proxies = [make_proxy(kind, folder / kind, daemon) for kind in KINDS]

    def work_for_a_while():
        eventually(lambda: {c["pid"] for c in daemon.status()["clients"]} >= set(workers()))
        before = daemon.operations()
        time.sleep(1)
        eventually(lambda: daemon.operations() > before)

    def workers():
        return [pid for proxy in proxies for pid in proxy.workers()]

    turns = itertools.cycle(proxies)
    endings = itertools.cycle([signal.SIGTERM, signal.SIGKILL])

    def reload_with_a_new_key():
        proxy = next(turns)
        make_certificate(proxy.folder / "certs/localhost.pem", "localhost", 2048)
        hold_new_keys(proxy)
        proxy.reload()
        work_for_a_while()

    def restart_daemon():
        daemon.process.send_signal(next(endings))
        daemon.process.communicate()
        daemon.start()
        work_for_a_while()

    daemon.options += ["--keys", folder / "keys"]
    daemon.start()
    with contextlib.ExitStack() as stack:
        for proxy in proxies:
            held_ports = dict(zip(HELD, free_ports(len(HELD)), strict=True))
            serve_held_keys(proxy, held_ports)
            stack.callback(proxy.stop)
            proxy.start()
            stack.enter_context(proxy.load(seconds=2 * SECONDS + 300))
            stack.enter_context(proxy.load(["rsa"], 2 * SECONDS + 300, proxy.second_port))
            for kind, port in held_ports.items():
                stack.enter_context(proxy.load(HELD[kind][1], 2 * SECONDS + 300, port))
        work_for_a_while()
        expect_level(
            "The daemon, reloads", SECONDS / 2, reload_with_a_new_key, [daemon.process.pid]
        )
        status = daemon.status()
        on_device = ("rsa", "ecdsa", "aes", "hmac", "held_keys")
        print("Until then:", {name: status[name] for name in on_device})
        assert all(status[name]["device"] > 0 for name in on_device)
        assert status["eddsa"]["cpu"] > 0 and status["held_keys"]["refused"] == 0
        # It has each proxy's key file and two held keys. Those that they replaced have gone.
        assert status["devices"][0]["keys"] <= 3 * len(proxies)
        assert status["rsa"]["failed_checks"] == status["ecdsa"]["failed_checks"] == 0
        steady = workers()
        expect_level("The workers, daemon restarts", SECONDS / 2, restart_daemon, steady)
        assert set(workers()) == set(steady)
