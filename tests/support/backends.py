"""Real PostgreSQL, Redis and S3 servers, which the tests start on free ports."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from tests.support import eventually, free_port, need_program


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, durable=False):
        self._fsync = "on" if durable else "off"
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")))
        self._control, self.port = need_program("pg_ctl", *debian), free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="trainprobe-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-o", "--username=postgres --auth=trust --encoding=UTF8 --no-sync")
        self.start()

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._folder} -c fsync={self._fsync}"
        self._run("start", "--log", "log", "-o", options)

    def stop(self):
        self._run("stop", "--mode", "fast")

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, name):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def _run(self, *arguments):
        command = [self._control, "--pgdata", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, capture_output=True)


class Redis:
    def __init__(self, command=("redis-server", "--save", "")):
        need_program("redis-server")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [*command, "--port", str(self.port), "--bind", "127.0.0.1"]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        eventually(lambda: listens(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Start SeaweedFS's S3 server, and yield the environment variables for using it.

    The access key `limited` has the same secret, and reaches only the objects under `team/files/`.
    """
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    flags = [f"-{name}.port={port}" for name, port in ports.items()]
    flags += [f"-{name}.port.grpc={free_port()}" for name in ports]
    local = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=20",
    ]
    folder = tmp_path_factory.mktemp("s3")
    variables = {
        "AWS_ACCESS_KEY_ID": "for-the-tests",
        "AWS_SECRET_ACCESS_KEY": "for-the-tests-too",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    rights = {
        variables["AWS_ACCESS_KEY_ID"]: ["Admin", "Read", "Write", "List"],
        "limited": ["Read:team/files/*", "Write:team/files/*"],
    }
    secret = variables["AWS_SECRET_ACCESS_KEY"]
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": actions}
        for key, actions in rights.items()
    ]
    (folder / "keys.json").write_text(json.dumps({"identities": identities}))
    command = [
        need_program("weed"),
        "server",
        "-s3",
        "-s3.config=keys.json",
        "-dir=.",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        *local,
        *flags,
    ]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, cwd=folder, stderr=log, env=os.environ | variables)
    try:
        eventually(lambda: listens(ports["s3"]))
        yield variables
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def redis():
    server = Redis()
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    """The settings for SQLite with the embedded broker, or for PostgreSQL with Redis."""
    if request.param == "sqlite":
        return {}
    database, broker = map(request.getfixturevalue, ("postgres", "redis"))
    return {"database_url": database.new_database(), "broker_url": broker.url}
