"""The user's own checks, as the suite runs them."""

import pytest

from imagesmith.config.checks_file import read_check_files
from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite.compare import RanOnCpu, WrongValue
from imagesmith.suite.user_checks import user_checks
from tests.suite.cpu_devices import CpuTorch


@pytest.fixture
def check(tmp_path):
    def make(body, define="def"):
        path = tmp_path / "my checks.py"
        path.write_text(f"import torch\n{define} check_it(gpu):\n    {body}\n")
        (file,) = read_check_files([path])
        (found,) = user_checks([{**vars(file), "path": str(path)}], "torch")
        assert found.name == "my_checks.check_it"
        return found.body

    return make


def test_right_values_pass_and_wrong_ones_do_not(check):
    check("gpu.expect(gpu.put(range(3)) * 2, [0, 2, 4])")(CpuTorch())
    with pytest.raises(WrongValue, match="at index 2"):
        check("gpu.expect(gpu.put(range(3)) * 2, [0, 2, 5])")(CpuTorch())
    with pytest.raises(WrongValue, match="assertion failed: too small"):
        check("assert gpu.get(gpu.put([1])) == [2], 'too small'")(CpuTorch())


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize(
    ("body", "define"),
    [
        ("pass", "def"),
        ("yield gpu.get(gpu.put([1]))", "def"),
        ("gpu.get(gpu.put([1]))", "async def"),
    ],
)
def test_a_check_that_reads_nothing_is_no_pass(check, body, define):
    with pytest.raises(WrongValue, match="read no result"):
        check(body, define)(CpuTorch())


def test_a_result_on_the_cpu_is_refused_even_if_the_check_hides_that(check):
    with pytest.raises(RanOnCpu):
        check("gpu.expect(torch.ones(1), [1])")(TorchDevice())
    with pytest.raises(WrongValue, match="read no result"):
        check("try: gpu.expect(torch.ones(1), [1])\n    except Exception: pass")(TorchDevice())


def test_a_replaced_file_is_not_run(check, tmp_path):
    body = check("gpu.expect(gpu.put([7]), [8])")
    (tmp_path / "my checks.py").write_text("def check_it(gpu): gpu.get(gpu.put([1]))")
    with pytest.raises(RuntimeError, match="not the file"):
        body(CpuTorch())
