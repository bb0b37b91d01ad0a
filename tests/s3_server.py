"""SeaweedFS, a real S3 server, and a fault-injecting proxy for it, both on loopback."""

import json
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from helpers import find_free_port, is_listening, wait_until

from planktosift.io import s3

UNLIMITED_BYTES = 2**40


@contextmanager
def run_seaweedfs(directory):
    """Start a server in `directory`, create the bucket `lab`, set AWS_ENDPOINT_URL, and yield the S3 port."""
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "test"}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{service}.port{suffix}": find_free_port()
        for service in ("s3", "master", "volume", "filer")
        for suffix in ("", ".grpc")
    }
    arguments = [
        *("weed", "server", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-s3", "-s3.port.iceberg=0", f"-s3.config={directory}/s3.json"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=30"),
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    with (
        pytest.MonkeyPatch.context() as patch,
        subprocess.Popen(arguments, cwd=directory, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")
            s3.get_client.cache_clear()
            wait_until(lambda: is_listening(ports["s3.port"]))
            s3.get_client().create_bucket(Bucket="lab")
            yield ports["s3.port"]
        finally:
            server.kill()


def upload_files(prefix, files):
    """Upload `files`, a dict of path to content, below `prefix` in the bucket `lab`. Return the URL of `prefix`."""
    client = s3.get_client()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: client.put_object(Bucket="lab", Key=f"{prefix}/{path}", Body=files[path]), files))
    return f"s3://lab/{prefix}"


@contextmanager
def run_flaky_proxy(port, byte_limits):
    """Route S3 requests through a proxy to `port`, which closes each connection after the next of `byte_limits`."""

    def forward_bytes(source, destination, remaining_bytes):
        with suppress(OSError):
            while remaining_bytes > 0 and (chunk := source.recv(min(remaining_bytes, 2**16))):
                remaining_bytes -= len(chunk)
                destination.sendall(chunk)
        with suppress(OSError):
            destination.shutdown(socket.SHUT_RDWR)

    def accept_connections():
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                upstream = socket.create_connection(("127.0.0.1", port))
                response_limit = next(byte_limits, UNLIMITED_BYTES)
                for arguments in ((client, upstream, UNLIMITED_BYTES), (upstream, client, response_limit)):
                    threading.Thread(target=forward_bytes, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=accept_connections, daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        s3.get_client.cache_clear()
        yield
        s3.get_client.cache_clear()
