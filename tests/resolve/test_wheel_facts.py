"""The search among releases, and the facts about wheels that ship with imagesmith."""

import lzma

from hypothesis import given, settings
from hypothesis import strategies as st

from imagesmith.resolve.wheel_code import shipped
from imagesmith.resolve.wheel_code.bisection import nearest_fitting
from imagesmith.resolve.wheel_code.facts import facts_of, from_json
from tests.scan import wheel_facts


@settings(derandomize=True, max_examples=300)
@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20), st.sets(st.integers(0, 60)))
def test_bisection_finds_the_nearest_fit_whatever_was_read_before(too_new, fit, too_old, known):
    outcomes = ["further"] * too_new + ["fits"] * fit + ["nearer"] * too_old
    read = []

    def judge(release):
        return outcomes[release] if release in known or release in read else None

    nearest = nearest_fitting(range(len(outcomes)), judge, read.append)
    assert nearest.release == (too_new if fit else None) and not nearest.unread
    assert len(read) <= 6


def test_with_no_downloads_the_releases_that_may_be_nearer_are_named():
    nearest = nearest_fitting(range(6), {1: "further", 4: "fits"}.get, None)
    assert (nearest.release, list(nearest.unread)) == (4, [2, 3])


def code_in(facts):
    return {path: node.binary.code for path, node in facts.items() if node.binary}


def test_the_shipped_facts_have_the_code_that_the_corpus_has():
    """If this fails after a change to the readers, run `python -m tools.read_wheels --again`."""
    compared = 0
    for path in wheel_facts.CORPUS.glob("*.xz"):
        package, _, version = path.name.removesuffix(".json.xz").rpartition("-")
        if not shipped.path_of(package).is_file():
            continue
        record = f"-{version}.dist-info/RECORD".encode()
        for line in lzma.decompress(shipped.path_of(package).read_bytes()).splitlines():
            if record in line:
                in_corpus = facts_of(wheel_facts.load(f"{package}=={version}"))
                in_data = from_json(line.partition(b" ")[2])
                assert list(code_in(in_data).values()) == list(code_in(in_corpus).values()), package
                compared += 1
    assert compared >= 20
