"""Checks the deployment files, and runs their commands without a Docker engine."""

import contextlib
import json
import os
import shutil
import subprocess
import sysconfig

import pytest

import trainprobe as tp
from tests.support import ROOT, eventually, free_port, need_program
from tests.support.backends import Redis
from tests.support.service import Daemon, clean_environment
from trainprobe_client import Client

pytestmark = pytest.mark.full
FILES = ["-f", "docker-compose.yml", "-f", "docker-compose.gpu.yml"]


@pytest.fixture
def folder(tmp_path):
    for name in ("docker-compose.yml", "docker-compose.gpu.yml", "Makefile"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def config(folder):
    command = [need_program("docker-compose"), *FILES, "config", "--format", "json"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_dockerfile_passes_its_linter():
    linter = need_program("hadolint", f"{sysconfig.get_path('scripts')}/hadolint")
    linted = subprocess.run([linter, ROOT / "Dockerfile"], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


def test_there_is_no_default_secret(folder):
    refused = config(folder)
    assert refused.returncode and "run make .env" in refused.stderr


@pytest.mark.parametrize("chosen", ["", "NETWORK=10.9.8\nTORCH_BUILD=cu126\n"])
def test_the_hosts_proxy_is_trusted_and_the_torch_build_is_passed_on(folder, chosen):
    subprocess.run(["make", ".env"], cwd=folder, check=True)
    with (folder / ".env").open("a") as file:
        file.write(chosen)
    resolved = json.loads(config(folder).stdout)
    [network] = resolved["networks"]["default"]["ipam"]["config"]
    server = resolved["services"]["server"]
    assert server["environment"]["FORWARDED_ALLOW_IPS"] == network["gateway"]
    assert network["gateway"] == ("10.9.8.1" if chosen else "172.29.87.1")
    assert server["build"]["args"]["TORCH_BUILD"] == ("cu126" if chosen else "")


def test_the_compose_files_commands_and_variables_run_a_job(folder, postgres):
    subprocess.run(["make", ".env"], cwd=folder, check=True)
    services = json.loads(config(folder).stdout)["services"]
    assert all("healthcheck" in service for name, service in services.items() if name != "migrate")
    assert services["worker"]["deploy"]["resources"]["reservations"]["devices"]
    database = services["postgres"]["environment"]
    postgres.execute(
        "CREATE USER {POSTGRES_USER} PASSWORD '{POSTGRES_PASSWORD}'".format(**database)
    )
    postgres.execute("CREATE DATABASE {POSTGRES_DB} OWNER {POSTGRES_USER}".format(**database))

    with contextlib.ExitStack() as stack:
        redis, port = Redis(services["redis"]["command"]), free_port()
        stack.callback(redis.stop)

        def local(text):
            """Replace the containers' addresses with local ones, as Docker's network would."""
            for inside, outside in {
                "postgres:5432": postgres.port,
                "redis:6379": redis.port,
            }.items():
                text = text.replace(inside, f"127.0.0.1:{outside}")
            for inside in ("server:8765", "127.0.0.1:8765"):
                text = text.replace(inside, f"127.0.0.1:{port}")
            return text.replace("0.0.0.0", "127.0.0.1")

        def environment(name):
            named = {key: local(value) for key, value in services[name]["environment"].items()}
            named.pop("TRAINPROBE_JOB_USER", None)  # that user exists only in the image
            path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
            return clean_environment(home=folder / name, port=port) | named | {"PATH": path}

        def is_healthy(name):
            check = map(local, services[name]["healthcheck"]["test"][1:])
            return not subprocess.run(check, env=environment(name), capture_output=True).returncode

        subprocess.run(services["migrate"]["command"], env=environment("migrate"), check=True)
        for name in ("server", "worker"):
            stack.callback(
                Daemon(services[name]["command"], environment(name), folder / f"{name}.log").stop
            )
            eventually(lambda name=name: is_healthy(name))

        client = Client(
            f"http://127.0.0.1:{port}", services["migrate"]["environment"]["TRAINPROBE_TOKEN"]
        )
        assert client.wait(client.submit("fashion", tp.LrRange(steps=20)).id).state == "succeeded"
