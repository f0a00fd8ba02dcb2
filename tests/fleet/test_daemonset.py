"""The DaemonSet, as a real API server admits it, and its containers, run from the image.

There is no kubelet. Pod stands in for one: it gives buildah each container's user, capabilities,
arguments, variables and volumes.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

import env
import packages
import pcapfile
import servers

MANIFEST = env.ROOT / "etc/daemonset.yml"
VERSION = re.search(r"^VERSION = (.*)", (env.ROOT / "Makefile").read_text(), re.MULTILINE)[1]
NODE, RCAP_UID = "node-7", 60801
NET_RAW, NOTHING = "0000000000002000", "0000000000000000"
# Those that a container has unless they are dropped, with their bits.
CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "FSETID": 4, "KILL": 5, "SETGID": 6,
                "SETUID": 7, "SETPCAP": 8, "NET_BIND_SERVICE": 10, "NET_RAW": 13, "SYS_CHROOT": 18,
                "MKNOD": 27, "AUDIT_WRITE": 29, "SETFCAP": 31}


class Etcd(servers.Server):
    package = "kubernetes"

    def prepare(self):
        return ["program/bin/etcd", "--data-dir=/tmp/data", f"--listen-client-urls={self.url}",
                f"--advertise-client-urls={self.url}"], {}

    def is_ready(self):
        return self.request("GET", "/version")[0] == 200


class ApiServer(servers.Server):
    package = "kubernetes"

    def __init__(self, network, etcd):
        super().__init__(network)
        self.etcd, self.token = etcd, secrets.token_hex()

    def prepare(self):
        self.put_file("tokens", f"{self.token},admin,1,system:masters\n")
        self.put_file("sa.key", packages.run("openssl", "genrsa", 2048))
        return ["program/bin/kube-apiserver", f"--etcd-servers={self.etcd.url}",
                "--bind-address=127.0.0.1", f"--secure-port={self.port}",
                "--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none",
                "--cert-dir=/tmp/certificates", "--token-auth-file=tokens",
                "--service-account-issuer=test", "--service-account-key-file=sa.key",
                "--service-account-signing-key-file=sa.key"], {}

    def kubectl(self, *words, text=""):
        return subprocess.run(
            self.network.wrap([
                env.built("fetched/kubernetes/bin/kubectl"), f"--token={self.token}",
                f"--server=https://127.0.0.1:{self.port}", "--warnings-as-errors",
                f"--certificate-authority={self.directory}/certificates/apiserver.crt", *words]),
            input=text, capture_output=True, text=True, timeout=2 * env.PATIENCE_S,
            env={"PATH": os.environ["PATH"], "HOME": self.directory})

    def is_ready(self):
        servers.connect(self.network, self.port).close()
        return self.kubectl("get", "--raw=/readyz").returncode == 0


@pytest.fixture(scope="module")
def verdicts():
    """What the API server says of the manifest, and of one with a misspelt field."""
    env.need_tools("openssl")
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(servers.Network()))
        etcd = stack.enter_context(contextlib.closing(Etcd(network))).start()
        server = stack.enter_context(contextlib.closing(ApiServer(network, etcd))).start()
        return [server.kubectl("apply", "--validate=strict", "--output=json", "--filename=-",
                               text=text)
                for text in (MANIFEST.read_text(),
                             MANIFEST.read_text().replace("hostNetwork:", "hostNetworks:"))]


@pytest.fixture(scope="module")
def admitted(verdicts):
    assert (verdicts[0].returncode, verdicts[0].stderr) == (0, "")
    return {item["kind"]: item for item in json.loads(verdicts[0].stdout)["items"]}


@pytest.fixture(scope="module")
def buildah():
    """The command, with a storage in which the container "rcap" is made from the image."""
    env.need_root()
    env.need_tools("buildah", "setpriv")
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        command = ["buildah", f"--root={directory}/storage", f"--runroot={directory}/run",
                   "--storage-driver=vfs"]
        packages.run(env.ROOT / "packaging/image/build.sh", VERSION, env.built("rcap").parent,
                     f"{directory}/image.tar")
        packages.run(*command, "from", "--name=rcap", f"oci-archive:{directory}/image.tar")
        yield command


def descendants(pid):
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, path.read_text().split()):
                yield child
                yield from descendants(child)


class Container:
    def __init__(self, network, argv, log):
        self.log = log
        with open(log, "w") as file:
            self.process = network.spawn(*argv, stdout=file, stderr=file,
                                         env={"PATH": os.environ["PATH"]})

    @property
    def said(self):
        return self.log.read_text()

    @property
    def pid(self):
        """The program's, below buildah's own processes."""
        return next(pid for pid in descendants(self.process.pid)
                    if Path(f"/proc/{pid}/comm").read_text().startswith("rcap"))

    def field(self, name):
        """Its values among the program's threads."""
        return {re.search(rf"^{name}:\t(\w+)", path.read_text(), re.MULTILINE)[1]
                for path in Path(f"/proc/{self.pid}/task").glob("*/status")}

    def is_listening(self):
        """Waits until it is, or has ended."""
        env.wait_until(lambda: "listening on" in self.said or self.process.poll() is not None,
                       "the recorder to start")
        return self.process.poll() is None

    def finish(self):
        assert self.process.wait(env.PATIENCE_S) == 0, self.said
        return self.said

    def stop(self):
        os.kill(self.pid, signal.SIGTERM)
        return self.finish()

    def close(self):
        for pid in list(descendants(self.process.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait(env.PATIENCE_S)


class Pod:
    def __init__(self, admitted, buildah, network, directory):
        self.spec = json.loads(json.dumps(admitted["DaemonSet"]["spec"]["template"]["spec"]))
        self.containers = {container["name"]: container for container in self.spec["containers"]}
        self.buildah, self.network, self.directory, self.started = buildah, network, directory, []
        for volume in *self.spec["volumes"], {"name": "nothing"}:
            (directory / volume["name"]).mkdir()
            (directory / volume["name"]).chmod(0o777 if "emptyDir" in volume else 0o755)
        # The floor is for a node's disk, and this one may be fuller.
        self.fill("rules", {name: text.replace("free 20%", "free 1MiB")
                            for name, text in admitted["ConfigMap"]["data"].items()})

    def fill(self, volume, files):
        for name, text in files.items():
            (self.directory / volume / name).write_text(text)
            (self.directory / volume / name).chmod(0o644)

    def start(self, name, *command):
        """With a command, this is `kubectl exec`."""
        container = self.containers[name]
        context = container["securityContext"]
        assert context["capabilities"]["drop"] == ["ALL"]
        granted = context["capabilities"].get("add", [])
        assert set(granted) <= set(CAPABILITIES)
        variables = {variable["name"]: variable.get("value", NODE)
                     for variable in container.get("env", [])}
        args = [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], arg)
                for arg in container["args"]]
        self.started.append(Container(self.network, [
            "setpriv", "--no-new-privs", *self.buildah, "run", "--isolation=chroot",
            f"--user={context['runAsUser']}:{self.spec['securityContext']['runAsGroup']}",
            # buildah's --cap-drop=ALL would undo --cap-add.
            *(f"--cap-{'add' if name in granted else 'drop'}=CAP_{name}" for name in CAPABILITIES),
            *(f"--env={variable}={value}" for variable, value in variables.items()),
            # buildah cannot make the root read-only, but only /tmp is open to the two users.
            f"--volume={self.directory}/nothing:/tmp:ro",
            *(f"--volume={self.directory / mount['name']}:{mount['mountPath']}:"
              f"{'ro' if mount.get('readOnly') else 'rw'}" for mount in container["volumeMounts"]),
            "rcap", *(command or ["rcap", *args])], self.directory / f"log{len(self.started)}"))
        return self.started[-1]

    def close(self):
        for container in self.started:
            container.close()
        print(*(container.said for container in self.started[:2]))


@pytest.fixture
def pod(admitted, buildah, network, workdir):
    with contextlib.closing(Pod(admitted, buildah, network, workdir)) as made:
        yield made


def test_api_server_admits_the_manifest_and_not_a_misspelt_one(admitted, verdicts):
    containers = admitted["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    assert {container["image"] for container in containers} == {f"localhost/rcap:{VERSION}"}
    assert verdicts[1].returncode == 1 and "hostNetworks" in verdicts[1].stderr


def test_recorder_leaves_root_and_continues_after_a_kill(pod):
    for end in Container.close, Container.stop:
        recorder = pod.start("record")
        assert recorder.is_listening(), recorder.said
        assert recorder.field("Uid") == {str(RCAP_UID)}
        assert recorder.field("CapPrm") == {NET_RAW, NOTHING}
        granted = pod.containers["record"]["securityContext"]["capabilities"]["add"]
        bits = sum(1 << CAPABILITIES[name] for name in granted)
        assert recorder.field("CapBnd") == {f"{bits:016x}"}
        pod.start("record", *pod.containers["record"]["readinessProbe"]["exec"]["command"]).finish()
        end(recorder)
        assert "warning" not in recorder.said


def test_recorder_needs_each_of_its_capabilities(pod):
    capabilities = pod.containers["record"]["securityContext"]["capabilities"]
    granted = capabilities["add"]
    for missing in None, *granted:
        capabilities["add"] = [name for name in granted if name != missing]
        recorder = pod.start("record")
        works = recorder.is_listening() and recorder.field("Uid") == {str(RCAP_UID)}
        assert works == (missing is None), recorder.said
        recorder.close()
        shutil.rmtree(pod.directory / "recording/rcap", ignore_errors=True)
        (pod.directory / "control/control").unlink(missing_ok=True)


def test_image_knows_ports_protocols_and_time_zones(pod, small_capture):
    pod.containers["ship"]["env"].append({"name": "TZ", "value": "Asia/Kolkata"})
    shutil.copy(small_capture, pod.directory / "recording/small.pcap")
    words = "-r", "/var/lib/small.pcap", "port https or port domain or not ip proto gre"
    outside = packages.run(env.built("rcap"), "-r", small_capture, words[2], TZ="Asia/Kolkata")
    assert outside and outside in pod.start("ship", "rcap", *words).finish()


def test_pod_records_and_ships_and_does_not_feed_on_its_own_uploads(pod, database, bucket, fleet):
    def send_flows():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for port in range(20000, 23000):
                sender.sendto(bytes(1400), ("127.0.0.7", port))

    ship = pod.containers["ship"]
    ship["args"] = [*(arg for arg in ship["args"] if not re.match("--(clickhouse|store)=", arg)),
                    f"--clickhouse={database.url}", f"--store={bucket.url}"]
    pod.fill("credentials", {**database.environment, **bucket.environment})
    # As on a new node, the shipper may start before the recorder has made its directory.
    shipper, recorder = pod.start("ship"), pod.start("record")
    assert recorder.is_listening(), recorder.said
    pod.network.call(send_flows)
    env.wait_until(lambda: json.loads(pod.start("record", "rcap", "status", "--json").finish())
                   ["outputs"]["all"]["written"] >= 3000, "the packets to be written")
    pod.start("record", "rcap", "rotate").finish()

    def has_shipped_both_kinds():
        assert shipper.process.poll() is None, shipper.said
        time.sleep(0.2)
        with contextlib.suppress(AssertionError):  # no tables yet
            return database.query("SELECT uniqExact(has_flows) FROM files") == "2\n"

    env.wait_until(has_shipped_both_kinds, "the files to be shipped")
    question = "--clickhouse", database.url, "udp dst port 20007"
    rows = fleet.run("flows", "--json", *question, using=[database]).rows
    assert [(row["recorder"], row["packets"]) for row in rows] == [(NODE, 1)]
    fleet.run("fetch", "-w", pod.directory / "found.pcap", *question, using=[database, bucket])
    assert len(pcapfile.read(pod.directory / "found.pcap").frames) == 1
    assert shipper.field("CapPrm") == {NOTHING}
    shipper.stop()
    recorder.stop()
    first, *later = sorted(pod.directory.glob("recording/rcap/all/*.pcap"))
    assert 0 < sum(path.stat().st_size for path in later) < first.stat().st_size / 2
