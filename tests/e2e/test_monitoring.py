"""The metrics and their server, the last second, the log, and the files in examples/monitoring."""

import contextlib
import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess

import pytest
from fleet import needs_grpc
from support import BUILD, ROOT, environment, eventually, forced, run

GPUSSL = BUILD / "gpussl"
SIGNER = BUILD / "examples/sign_threads"
EXAMPLES = ROOT / "examples/monitoring"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


class Exporter:
    def __init__(self, process):
        self.process = process
        said = process.stderr.readline()
        if "without libevent" in said:
            assert "CI" not in os.environ, said
            pytest.skip("needs a build with libevent")
        self.port = int(re.fullmatch(r"gpussl: serving http://127.0.0.1:(\d+)/metrics\n", said)[1])

    def ask(self, path="/metrics", method="GET"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as client:
            client.request(method, path)
            response = client.getresponse()
            return response.status, response.read().decode()

    def samples(self):
        lines = [line for line in self.ask()[1].splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}


@contextlib.contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **{"env": environment()} | options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def exporter(daemon):
    command = [GPUSSL, "status", "--socket", daemon.socket, "--listen", "127.0.0.1:0"]
    with started(*command, stderr=subprocess.PIPE, text=True) as process:
        yield Exporter(process)


@contextlib.contextmanager
def signing(daemon, program=SIGNER, **variables):
    variables = environment(**forced(99, GPUSSL_SOCKET=daemon.socket, **variables))
    with started(program, "1024", "1", "300", env=variables) as client:
        eventually(lambda: any(each["rsa"]["device"] for each in daemon.status()["clients"]))
        yield client


def promtool(*arguments, stdin=""):
    result = run("promtool", *arguments, stdin=stdin)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_exporter_outlives_the_daemon_and_alone_has_a_port(daemon, exporter):
    assert exporter.samples() == {"gpussl_up": 0}
    daemon.start()
    eventually(lambda: exporter.samples()["gpussl_up"] == 1)
    with open(f"/proc/{daemon.process.pid}/net/tcp") as table:
        tcp = {f"socket:[{line.split()[9]}]" for line in table}

    def sockets_of(process):
        found = set()
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"/proc/{process.pid}/fd"):
                found.add(os.readlink(entry))
        return found

    assert tcp & sockets_of(exporter.process) and not tcp & sockets_of(daemon.process)
    daemon.kill()
    eventually(lambda: exporter.samples() == {"gpussl_up": 0})
    exporter.process.send_signal(signal.SIGTERM)
    assert exporter.process.wait(60) == 0
    assert "no daemon is serving" in exporter.process.stderr.read()


def test_bad_requests_and_silent_visitors_hold_nobody_up(exporter):
    with contextlib.ExitStack() as stack:
        for text in (
            b"",
            b"GET /met",
            b"\xff" * 99 + b"\r\n\r\n",
            b"GET / HTTP/1.1\r\n" + b"x" * 20000,
        ):
            stack.enter_context(socket.create_connection(("127.0.0.1", exporter.port))).send(text)
        assert exporter.ask("/metrics?x=1")[0] == 200
    assert exporter.ask(method="HEAD") == (200, "")
    assert exporter.ask("/") == (404, "gpussl serves only /metrics.\n")
    assert exporter.ask(method="POST")[0] in (405, 501)
    second = run(GPUSSL, "status", "--listen", f"127.0.0.1:{exporter.port}")
    assert second.returncode == 1 and "already in use" in second.stderr


@pytest.mark.parametrize(
    "address", ["9836", "localhost", "127.0.0.1:", "::1:80", "[::1]:65536", ""]
)
def test_a_wrong_address_is_explained(address):
    result = run(GPUSSL, "status", "--socket", "none.sock", "--listen", address)
    assert result.returncode == 2 and "give HOST:PORT" in result.stderr


def test_the_histogram_agrees_with_the_counters(daemon, exporter):
    daemon.start()
    with signing(daemon) as client:
        client.kill()
    eventually(lambda: (now := exporter.samples())["gpussl_up"] and now["gpussl_clients"] == 0)
    samples, name = exporter.samples(), "gpussl_device_operation_duration_seconds"
    buckets = {
        float(match[1]): value
        for key, value in samples.items()
        if (match := re.fullmatch(rf'{name}_bucket{{algorithm="rsa",le="(.*)"}}', key))
    }
    count = samples[f'{name}_count{{algorithm="rsa"}}']
    assert list(buckets) == sorted(buckets) and list(buckets.values()) == sorted(buckets.values())
    assert buckets[float("inf")] == count > 0
    # The kill may fall between the two counts of one operation.
    assert abs(count - samples['gpussl_operations_total{algorithm="rsa",path="device"}']) <= 1
    mean = samples[f'{name}_sum{{algorithm="rsa"}}'] / count
    assert 0 < mean <= min(bound for bound, below in buckets.items() if below == count)
    assert samples['gpussl_latency_seconds{algorithm="rsa",percentile="50"}'] > 0


@needs_promtool
@pytest.mark.parametrize(
    ("name", "shown"),
    [(b'a"b\\c\n} 1\\', 'a"b\\c?} 1\\'), (b"\x1b[2J\xff\xc2\x9b\r\t#", "?[2J?????#")],
    ids=["quotes", "controls"],
)
def test_a_clients_name_stays_text_in_every_form(daemon, folder, name, shown):
    daemon.start()
    program = bytes(folder) + b"/" + name
    os.symlink(SIGNER, program)
    with signing(daemon, program) as client:
        assert daemon.status()["clients"][0]["name"] == shown
        assert re.search(rf"^ *{client.pid} +\d+  {re.escape(shown)} ", daemon.ask(), re.MULTILINE)
        assert f" {shown} (pid {client.pid})" in run(GPUSSL, "check", "--pid", client.pid).stdout
        metrics = daemon.ask("--prometheus")
    assert f"name={json.dumps(shown)}," in metrics
    promtool("check", "metrics", stdin=metrics)


def test_watch_shows_the_last_second_alone(daemon):
    daemon.start()
    command = [GPUSSL, "status", "--socket", daemon.socket, "--watch"]
    with signing(daemon) as client, started(*command, stdout=subprocess.PIPE, text=True) as watch:

        def next_counts():
            """RSA on the device, in all and for the client."""
            eventually(lambda: watch.stdout.readline() == "In the last second:\n")
            total = eventually(lambda: re.match(r"rsa +(\d+)", watch.stdout.readline()))
            row = rf" *{client.pid} .*sign_threads +\d+ +(\d+)"
            return int(total[1]), int(eventually(lambda: re.match(row, watch.stdout.readline()))[1])

        eventually(lambda: min(next_counts()) > 0)
        client.send_signal(signal.SIGSTOP)
        eventually(lambda: next_counts() == (0, 0))
        status = daemon.status()
        assert status["rsa"]["device"] > 0 == status["last_second"]["rsa"]["device"]


def test_the_log_names_each_event_and_limits_repeats(daemon):
    daemon.start()
    said = ""

    def has_said(text):
        nonlocal said
        if select.select([daemon.process.stderr], [], [], 0)[0]:
            said += os.read(daemon.process.stderr.fileno(), 65536).decode()
        return text in said

    for greeting in [b"nonsense"] * 50 + [struct.pack("4sII", b"GPSL", 1, 0)] * 50:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as visitor:
            visitor.connect(str(daemon.socket))
            visitor.send(greeting)
            visitor.recv(99)
    daemon.socket.unlink()
    eventually(lambda: has_said("has been removed"))
    daemon.process.terminate()
    lines = (said + daemon.process.stderr.read()).splitlines()
    assert len(lines) == 5, lines
    assert f"(pid {os.getpid()}): it did not begin with a greeting" in lines[0]
    assert "speaks channel version 1" in lines[1]
    assert lines[3:] == [line.replace(": ", ": 49 more like this: ", 1) for line in lines[:2]]


def test_the_log_says_that_calls_have_missed_their_deadline(daemon):
    daemon.start()
    with signing(daemon, GPUSSL_DEADLINE_MS=100) as client:
        daemon.process.send_signal(signal.SIGSTOP)
        eventually(lambda: "(no_daemon)" in run(GPUSSL, "check", "--pid", client.pid).stdout)
        daemon.process.send_signal(signal.SIGCONT)
        assert "did not answer in time (deadline)" in daemon.process.stderr.readline()


def dashboard_queries():
    panels = json.loads((EXAMPLES / "dashboard.json").read_text())["panels"]
    return [target for panel in panels for target in panel["targets"]]


@needs_promtool
@needs_grpc
def test_the_examples_and_the_manual_name_real_metrics(daemon, exporter, fleet):
    daemon.start()
    with signing(daemon):
        text = exporter.ask()[1]
    promtool("check", "metrics", stdin=text)
    centre, _, relay = fleet.whole()
    eventually(centre.hosts)
    text += centre.ask("--prometheus") + relay.ask("--prometheus")
    labels = {}
    for name, pairs in re.findall(r"^(\w+)(\{.*\})? ", text, re.MULTILINE):
        labels.setdefault(name, set()).update(re.findall(r'(\w+)="([^"]*)"', pairs))

    targets = dashboard_queries()
    rules = (EXAMPLES / "alerts.yml").read_text().split("- alert:")[1:]
    for query in [t["expr"] + t.get("legendFormat", "") for t in targets] + rules:
        known = {"instance", "job"}
        for name, selector in re.findall(r"\b(gpussl_\w+)(\{[^}]*\})?", query):
            assert name in labels, query
            known |= {label for label, _ in labels[name]}
            for label, match, values in re.findall(r'(\w+)([=!]+)~?"([^"$]*)"', selector):
                # A value that is left out need not occur in this metric just now.
                real = set().union(*labels.values()) if "!" in match else labels[name]
                assert {(label, value) for value in values.split("|")} <= real, query
        used = re.findall(r"\{\{(?: \$labels\.)?(\w+)", query)
        for group in re.findall(r"(?:by|without) \((.*?)\)", query):
            used += group.split(", ")
        assert set(used) <= known, query

    manual = (ROOT / "docs/monitoring.md").read_text()
    families = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    assert set(re.findall(r"^\| `(gpussl_\w+)`", manual, re.MULTILINE)) == families
    assert all(f"`{rule.split()[0]}`" in manual for rule in rules)


@needs_promtool
def test_prometheus_accepts_the_configuration_and_the_dashboards_queries(folder):
    promtool("check", "config", EXAMPLES / "prometheus.yml")
    rules = [
        {"record": f"query:{i}", "expr": re.sub(r"\$__\w+", "5m", target["expr"])}
        for i, target in enumerate(dashboard_queries())
    ]
    (folder / "rules").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", folder / "rules")


# Each series has a value for each minute, in promtool's notation.
STILL, BUSY = "0x20", "0+60000x20"
ON_DEVICE = 'gpussl_operations_total{algorithm="rsa",path="device"}'
ON_CPU = 'gpussl_operations_total{algorithm="rsa",path="cpu"}'
BECAUSE = 'gpussl_cpu_operations_total{algorithm="rsa",reason="%s"}'
CPU_ALONE = {ON_DEVICE: STILL, ON_CPU: BUSY, "gpussl_load_high": "1x20"}
ALERTS = [
    ({"gpussl_up": "1x5 0x15"}, "GpusslDaemonDown"),
    ({"gpussl_up": "1x19 0"}, None),
    ({'up{job="gpussl"}': STILL}, "GpusslMetricsMissing"),
    ({'gpussl_device_up{device="1"}': STILL}, "GpusslDeviceDown"),
    (CPU_ALONE | {BECAUSE % "deadline": BUSY}, "GpusslOffloadStopped"),
    (CPU_ALONE | {"gpussl_cores_contended": "1x20"}, "GpusslOffloadStopped"),
    (CPU_ALONE | {BECAUSE % "cpu_quicker": BUSY, "gpussl_cores_contended": STILL}, None),
    (CPU_ALONE | {ON_DEVICE: BUSY, "gpussl_cores_contended": "1x20"}, None),
    ({'gpussl_device_failed_checks_total{device="0"}': "0x15 1x5"}, "GpusslFailedCheck"),
    ({'gpussl_refused_total{reason="version"}': "0+60x20"}, "GpusslClientsRefused"),
    ({'gpussl_refused_total{reason="version"}': "0x15 1x5"}, None),
    ({"gpussl_held_key_refusals_total": "0x18 1x2"}, "GpusslHeldKeyRefused"),
    ({'gpussl_remote_gateway_up{gateway="a:1"}': "1x5 0x15"}, "GpusslGatewayDown"),
    ({'gpussl_remote_calls_total{result="late"}': "0x18 1x2"}, "GpusslRemoteCallsFailing"),
    ({'gpussl_remote_calls_total{result="done"}': BUSY}, None),
    ({"gpussl_identity_expiry_timestamp_seconds": f"{29 * 86400}x20"}, "GpusslIdentityExpiring"),
    ({"gpussl_identity_expiry_timestamp_seconds": f"{31 * 86400}x20"}, None),
]


@needs_promtool
def test_each_alert_fires_when_it_should_and_only_then(folder):
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
                    if alert
                    else [],
                }
            ],
        }
        for series, alert in ALERTS
    ]
    test = {"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": cases}
    (folder / "test").write_text(json.dumps(test))
    promtool("test", "rules", folder / "test")
