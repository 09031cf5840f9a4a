"""Users' text stays text. Dockerfiles and pages have such tests beside their others."""

import re
import subprocess
from xml.etree import ElementTree

from imagesmith.certify.result import Result
from imagesmith.cli.junit import junit_xml
from imagesmith.model.finding import Finding
from imagesmith.runners.job import node_script
from imagesmith.store.tags import certified_tags, folder_of
from tests.runners.tickets import DIGEST, TICKET

TEXT = "a'b\"c\n$(touch made) `touch made` ${HOME} \\ ]]></x> &é\nEND\n# SETTINGS"


def test_in_a_job_script(tmp_path):
    ticket = TICKET.model_copy(update={"pinned": TEXT})
    script = node_script(ticket, {"job.json": TEXT.encode()}, "docker")
    head = script.partition("\nset -u\n")[0] + '\nsuite .; printf %s "$pinned"'
    assert subprocess.check_output(["bash", "-c", head], cwd=tmp_path, text=True) == TEXT
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"job.json": TEXT}


def test_in_a_tag_and_a_folder():
    for tag in certified_tags(TEXT * 9, 90, DIGEST, moving=True):
        assert re.fullmatch(r"imagesmith:\w[\w.-]{0,127}", tag, re.ASCII)
    assert re.fullmatch(r"\w[\w.-]*", folder_of(f"../{TEXT}"), re.ASCII)


def test_in_junit():
    result = Result(90, "failed", (Finding("crash", TEXT + "\udcff\x0c", ""),), cell=TEXT)
    root = ElementTree.fromstring(junit_xml([result]).encode())
    assert root[0].get("name") == TEXT and TEXT in root.find(".//failure").text
