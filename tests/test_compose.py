import json
import subprocess
from pathlib import Path

import pytest

from imagesmith._util import conda
from imagesmith._util.network import Network


@pytest.mark.tools
def test_compose_accepts_the_file_and_serves_on_loopback_alone():
    program = (
        conda.install("compose", ["docker-compose"], Network.from_host()) / "bin/docker-compose"
    )
    printed = subprocess.check_output(
        [program, "config", "--format=json"], cwd=Path(__file__).parents[1]
    )
    services = json.loads(printed)["services"]
    hosts = {name: [port["host_ip"] for port in each["ports"]] for name, each in services.items()}
    assert hosts == {"registry": ["127.0.0.1"], "report": ["127.0.0.1"]}
