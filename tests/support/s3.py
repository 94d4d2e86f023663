"""A SeaweedFS server on loopback, which speaks S3."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

KEYS = {
    "AWS_ACCESS_KEY_ID": "toy",
    "AWS_SECRET_ACCESS_KEY": "toy",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    log: Path

    def make_bucket(self, name):
        """Return the server's address, once it has the bucket. KEYS must be in the environment."""
        import s3fs

        for _ in range(600):
            assert self.process.poll() is None, self.log.read_text()[-2000:]
            with socket.socket() as link:
                if link.connect_ex(("127.0.0.1", self.port)) == 0:
                    break
            time.sleep(0.1)
        s3fs.S3FileSystem(endpoint_url=(address := f"http://127.0.0.1:{self.port}")).mkdir(name)
        return address


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [link.getsockname()[1] for link in sockets]


@contextmanager
def started(folder):
    """A server that keeps its files in `folder`, or None where SeaweedFS is not installed."""
    if not shutil.which("weed"):
        yield None
        return
    identity = {
        "name": "toy",
        "credentials": [{"accessKey": "toy", "secretKey": "toy"}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    (folder / "volumes").mkdir()
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = _free_ports(len(names))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json"]
    command += [
        "-dir=volumes",
        "-master.volumeSizeLimitMB=16",
        "-volume.max=40",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
    ]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    with (
        (folder / "weed.log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            yield Server(process, ports[0], folder / "weed.log")
        finally:
            process.kill()
