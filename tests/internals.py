"""The only way from `tests/released` to names that users are not promised.

When code moves, change this file, and leave `tests/released` as it is. Each function takes
and returns plain data, so the pinned tests know nothing of the classes behind it.
"""

import inspect
import json

from imagesmith._util.network import Network
from imagesmith.certify.judge import judge
from imagesmith.cli.parser import make_parser
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.targets import find_target
from imagesmith.model.labels import cell_labels, read_origin
from imagesmith.publish import keys
from imagesmith.resolve.lockfile import read_lock, write_lock
from imagesmith.runners.ticket import read_ticket
from imagesmith.store.certificate import Certificate
from imagesmith.suite.catalog import load_checks
from imagesmith.suite.user_checks import user_checks
from tests.scan.made import library
from tests.suite.cpu_devices import CpuTorch


def command_parsers():
    """Returns the argparse parser of each command, by the command's name."""
    (subparsers,) = make_parser()._subparsers._group_actions
    return subparsers.choices


def parameters(function):
    """Returns an `inspect.Parameter` for each argument of a function or class of the API."""
    return inspect.signature(function).parameters.values()


def network_setting(name):
    """Returns, as text, the mirror that the environment sets for `index`, `torch_git`, ..."""
    return str(getattr(Network.from_host(), name))


def matrix_fields(path):
    return load_matrix(path).model_dump(mode="json", warnings=False)


def target_fields(name, path=None):
    return find_target(name, path, []).model_dump(mode="json")


def copy_lock(source, destination):
    """Reads a lock file, and writes what was read to another file."""
    write_lock(destination, read_lock(source))


def certificate_fields(path):
    certificate = Certificate.model_validate_json(path.read_bytes())
    return json.loads(certificate.model_dump_json(by_alias=True))


def judge_again(path):
    """Returns the verdict that today's rules give the evidence in a stored certificate."""
    certificate = Certificate.model_validate_json(path.read_bytes())
    return judge(certificate.record, certificate.scan, certificate.question()).verdict


def ticket_fields(path):
    return json.loads(read_ticket(path).model_dump_json(by_alias=True))


def keys_match(private_path, password, public_path):
    """Returns whether the public key accepts what the private key signs."""
    signature = keys.read_private(str(private_path), password.encode).sign(b"message")
    return keys.read_public(str(public_path)).accepts(signature, b"message")


def labels_written_again(labels):
    """Reads an image's cell from its labels, and returns the labels that describe that cell."""
    origin = read_origin(labels)
    return cell_labels(origin.matrix, origin.axes)


def checks_file_label(path):
    """Returns the entry that a user's checks file gets in the label `imagesmith.checks`."""
    (file,) = read_check_files([path])
    return [file.name, file.framework, list(file.functions), file.sha256]


def run_first_check(path):
    """Runs a file's first check on the CPU. Returns its name, and how many results it compared."""
    (file,) = read_check_files([path])
    first, *_ = user_checks([{**vars(file), "path": str(path)}], "torch")
    device = CpuTorch()
    first.body(device)
    return first.name, device.readings


def plugin_checks(name, package):
    """Returns, by name, the function and the keywords of each check in a plugin's package."""
    return {
        check.name: (check.body, {**check.spec._asdict(), "lane": check.lane})
        for check in load_checks(name, package)
    }


def trust_host_memory(device):
    """Lets a plugin's device read arrays although no driver says that they lie on a GPU."""
    device.is_device_memory = lambda address: True


def cpu_torch():
    """Returns the `torch` module that `run_first_check` hands to a check."""
    return CpuTorch().torch


def cuda_library(archs):
    """Returns the bytes of a shared library with GPU code for archs such as "80 ptx80"."""
    return library(archs)
