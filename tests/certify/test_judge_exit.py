"""Only the way in which a workload ended can put the blame on the host."""

import pytest

from imagesmith.certify.endings import final_exception
from imagesmith.certify.judge_exit import judge_exit
from imagesmith.model.watched import Refusal
from tests.certify.records import captured

NO_DNS = "socket.gaierror: [Errno -3] Temporary failure in name resolution"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4096.00 GiB"
WRONG = "AssertionError: the loss is too high"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
HARMLESS = [
    "NameResolutionError; using the cached model\n",
    "CUPTI is not available\n",
    "config 3 ran out of memory, skipped\n",
    "No space left on device; the log is not kept\n",
    "python: can't open file 'optional.py'\n",
]


def raised(line, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 1, in f', "    f()", line]
    return "".join(f"{prefix}{text}\n" for text in lines)


def judged(output, exit_code=1, **seen):
    (run,) = captured("workload-healthy").record.workloads
    seen = {"output": output, "peak_memory": 1, "tried_network": False} | seen
    violation = judge_exit("workload", run.model_copy(update=seen), exit_code, output)
    return violation.verdict, violation.finding.code


@pytest.mark.parametrize("line", HARMLESS)
def test_no_harmless_line_hides_a_failure(line):
    # Python's standard output comes last where it is a pipe.
    for output in (line + raised(WRONG), raised(WRONG) + line, line + "too slow\n", line):
        assert judged(output)[0] == "failed", output
    assert judged(line + "too slow\n", exit_code=2)[0] == "failed"
    assert judged(line, exit_code=-11) == ("failed", "crash")


@pytest.mark.parametrize(("trouble", "code"), [(NO_DNS, "not-run"), (NO_MEMORY, "gpu-memory")])
def test_an_exception_counts_only_if_it_ended_the_program(trouble, code):
    launcher = raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    for output in (
        raised(trouble),
        raised(trouble).partition("\n")[2],
        raised(trouble) + "a warning at exit\n",
        raised(trouble) + CAUSED + raised("OSError: no model"),
        raised(trouble, "[rank0]: ") + launcher,
    ):
        assert judged(output) == ("error", code), output
    for output in (raised(trouble) + raised(WRONG), raised(trouble) + HANDLING + raised(WRONG)):
        assert judged(output)[0] == "failed", output
    assert judged(raised(trouble), exit_code=3)[0] == "failed"
    assert judged(raised(trouble) + "bad\n", printed_since_launch=4)[0] == "failed"


def test_a_last_line_counts_only_with_what_the_watcher_saw():
    def no_memory(after_last_launch):
        call = {"call": "cuMemAlloc_v2", "code": 2, "library": "/x", "kernel": "", "count": 1}
        return [Refusal(**call, after_last_launch=after_last_launch)]

    assert judged("out of memory", refusals=no_memory(True)) == ("error", "gpu-memory")
    assert judged("out of memory", refusals=no_memory(False))[0] == "failed"
    curl = "curl: (6) Could not resolve host: example.org"
    assert judged(curl, 6, launches=[], tried_network=True) == ("error", "not-run")
    assert judged(curl, 6, launches=[])[0] == "failed"


def test_a_refusal_by_a_local_server_is_no_lack_of_network():
    assert judged(raised("httpx.ConnectError: failed"), tried_network=True) == ("error", "not-run")
    refused = raised("ConnectionRefusedError: [Errno 111] Connection refused")
    assert judged(refused, tried_network=True)[0] == "failed"


def test_an_exception_of_cpp():
    output = (
        "terminate called after throwing an instance of 'thrust::system::detail::bad_alloc'\n"
        "  what():  std::bad_alloc: cudaErrorMemoryAllocation: out of memory\n"
    )
    assert final_exception(raised(WRONG) + output).type == "bad_alloc"
    assert judged(output, -6) == ("error", "gpu-memory")
