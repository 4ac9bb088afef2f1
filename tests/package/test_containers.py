"""The container examples: their linters, and their steps in namespaces, with no engine."""

import json
import re
import shutil

import pytest
from host import STOCK
from support import BUILD, ROOT, eventually, run

EXAMPLES = ROOT / "examples/containers"
# For each file: a linter that stays off the network, and a mistake that it must find.
LINTERS = {
    "Containerfile": (
        "tally lint --slow-checks=off --fail-level=warning {}",
        "COPY . .",
        "COPI . .",
    ),
    "compose.yaml": ("docker-compose -f {} config --quiet", "read_only:", "readonly:"),
    "kubernetes.yaml": ("kubernetes-validate --strict {}", "hostPath:", "hostpath:"),
    "../fleet/compose.yaml": ("docker-compose -f {} config --quiet", "group_add:", "groups:"),
    "../fleet/kubernetes.yaml": ("kubernetes-validate --strict {}", "clusterIP:", "clusterIp:"),
}


def stages():
    text = (EXAMPLES / "Containerfile").read_text().replace("\\\n", "")
    parts = re.split(r"^FROM .* AS (\w+)$", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def follow(machine, stage):
    """Runs a stage's commands, but for those that fetch what the host already has."""
    for line in re.findall(r"^RUN (?:--\S+ +)?(.*)", stages()[stage], re.M):
        machine.run("\n".join(step for step in line.split("&&") if "apt" not in step))


@pytest.mark.parametrize("name", LINTERS)
def test_the_linter_passes_the_file_and_would_find_a_mistake(name, tmp_path):
    command, right, wrong = LINTERS[name]
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command.split()[0]}")

    def lint(file):
        words = [word.format(file) for word in command.split()]
        folders = {"TLS_FOLDER": tmp_path, "FLEET_FOLDER": tmp_path}
        return run(*words, **folders, DOCKER_HOST=f"unix://{tmp_path}/none")

    result = lint(EXAMPLES / name)
    assert result.returncode == 0, result.stdout + result.stderr
    copy = tmp_path / (EXAMPLES / name).name
    copy.write_text((EXAMPLES / name).read_text().replace(right, wrong))
    assert lint(copy).returncode != 0


def test_the_files_agree_on_the_version_and_the_user():
    text = "".join((EXAMPLES / name).read_text() for name in LINTERS)
    version = run(BUILD / "gpussl", "--version").stdout.split()[1]
    assert set(re.findall(r"gpussl(?:-nginx|-fleet)?:(\d\S*)", text)) == {version}
    assert set(re.findall(r"\b10\d{3}\b", text)) == {"10443", "10444"}


def workloads():
    """The manifests' pods, by name. kubernetes-validate has brought a parser of YAML."""
    yaml = pytest.importorskip("yaml")
    found = yaml.safe_load_all((EXAMPLES / "kubernetes.yaml").read_text())
    return {each["metadata"]["name"]: each["spec"]["template"] for each in found}


@pytest.mark.parametrize(
    ("labels", "chosen"),
    [
        ({"nvidia.com/gpu.present": "true"}, True),
        ({"cloud.google.com/gke-accelerator": "nvidia-l4"}, True),
        ({"kubernetes.azure.com/accelerator": "nvidia"}, True),
        ({"eks.amazonaws.com/instance-gpu-manufacturer": "nvidia"}, True),
        ({"gpussl": "daemon"}, True),
        ({"eks.amazonaws.com/instance-gpu-manufacturer": "amd"}, False),
        ({"kubernetes.io/os": "linux"}, False),
    ],
)
def test_the_daemon_goes_to_each_kind_of_node_with_a_gpu_and_nginx_follows(labels, chosen):
    def matches(rule):
        value = labels.get(rule["key"])
        return {"Exists": value is not None, "In": value in rule.get("values", [])}[
            rule["operator"]
        ]

    daemon, nginx = workloads()["gpussl"], workloads()["nginx"]
    assert "nodeSelector" not in daemon["spec"] | nginx["spec"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = daemon["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert any(all(map(matches, term["matchExpressions"])) for term in terms) == chosen
    (beside,) = nginx["spec"]["affinity"]["podAffinity"][required]
    assert beside["labelSelector"]["matchLabels"] == daemon["metadata"]["labels"]


def start_container(machine, namespaces, mounts, rights, command):
    setup = f"mount -t tmpfs tmp /tmp; mount --bind {mounts} /run/gpussl /run/gpussl"
    script = f"{setup}; mount -o remount,bind,ro /; exec setpriv --nnp {rights} env {command}"
    apart = f"--mount --pid --ipc --uts {namespaces} --fork --mount-proc"
    machine.start(f"exec unshare {apart} sh -ec '{script}'")


def start_nginx(machine):
    (container,) = workloads()["nginx"]["spec"]["containers"]
    kept = "".join(f",+{name}" for name in container["securityContext"]["capabilities"]["add"])
    command = "GPUSSL_OFFLOAD=always GPUSSL_DEADLINE_MS=60000 nginx -e stderr"
    start_container(machine, "", "-o ro", f"--bounding-set=-all{kept.lower()}", command)
    machine.await_port(8443)


def start_daemon(machine, variables, arguments="serve"):
    variables += "".join(f" {line}" for line in re.findall(r"^ENV (.*)", stages()["daemon"], re.M))
    user = "--bounding-set=-all --reuid=10443 --regid=10443 --clear-groups"
    start_container(machine, "--net", "", user, f"{variables} gpussl {arguments}")


@pytest.fixture
def images(machine, packages):
    """One host with what both images have, and nginx's certificate."""
    follow(machine, "installed")
    machine.dpkg_install(packages["gpussl"])
    follow(machine, "nginx")
    machine.write("/etc/nginx/nginx.conf", (EXAMPLES / "nginx.conf").read_text())
    machine.run(
        f"mkdir -p /run/secrets/tls; cd /run/secrets/tls; {STOCK} openssl req -x509 -nodes"
        " -newkey rsa:2048 -subj /CN=localhost -keyout tls.key -out tls.crt"
    )
    return machine


def test_nginx_reaches_the_daemon_through_the_shared_folder_alone(images):
    start_nginx(images)
    images.fetch(8443)
    start_daemon(images, "GPUSSL_DEVICE=emulator")
    eventually(lambda: images.attempt("gpussl status")[0] == 0)
    eventually(lambda: images.fetch_offloads(8443))


# It says that it was loaded, and has none of the driver's functions.
DRIVER = """
#include <fcntl.h>
__attribute__((constructor)) static void Note(void) { creat("/run/gpussl/loaded", 0600); }
"""


def test_the_daemon_finds_the_driver_where_gke_mounts_it(images, tmp_path):
    assert run("cc", "-shared", "-xc", "-", "-o", tmp_path / "so", stdin=DRIVER).returncode == 0
    library = "/usr/local/nvidia/lib64/libcuda.so.1"
    images.run(f"install -D /dev/stdin {library}", (tmp_path / "so").read_bytes())
    start_daemon(images, "")
    eventually(lambda: images.attempt("test -e /run/gpussl/loaded")[0] == 0, 60)


# project FOLDER does with its files what the kubelet does with a Secret's.
KUBELET = """
project() {{
  install -d -m 3777 -g {group} {mount}
  data=$(mktemp -d {mount}/..2026_XXXXXX)
  chmod 2755 $data
  for file in $(find $1 -name '*.key'); do
    install -m {mode:o} -g {group} $file $data
    ln -sf ..data/${{file##*/}} {mount}
  done
  ln -s ${{data##*/}} {mount}/..data_tmp
  mv -T {mount}/..data_tmp {mount}/..data
  find {mount} -xtype l -delete
}}
"""


def test_a_secret_supplies_held_keys_and_takes_them_away(images):
    pod = workloads()["gpussl"]["spec"]
    daemon = pod["containers"][0]
    (volume,) = (each for each in pod["volumes"] if "secret" in each)
    (mount,) = (each["mountPath"] for each in daemon["volumeMounts"] if each["name"] == "keys")
    group, mode = pod["securityContext"]["fsGroup"], volume["secret"]["defaultMode"]
    kubelet = KUBELET.format(group=group, mode=mode, mount=mount)

    # The Secret is optional, so the daemon may start before there is one.
    images.run(f"{kubelet}\nmkdir /none; project /none")
    start_daemon(images, "GPUSSL_DEVICE=emulator", " ".join(daemon["args"]))
    eventually(lambda: images.attempt("gpussl status")[0] == 0)

    page = (ROOT / "docs/containers.md").read_text().split("## A fleet\n")[0]
    (add,) = re.findall(r"^gpussl key add .*", page, re.M)
    images.run(f"cd /run/secrets/tls; {add}; mv keys /keys; mv tls.ref tls.key")
    images.run(f"{kubelet}\nproject /keys")
    start_nginx(images)
    eventually(lambda: images.fetch_offloads(8443))
    assert json.loads(images.run("gpussl status --json"))["held_keys"]["device"] > 0

    images.run(f"{kubelet}\nproject /none")
    eventually(lambda: images.attempt(f"{STOCK} curl -sk https://localhost:8443")[0] != 0)
