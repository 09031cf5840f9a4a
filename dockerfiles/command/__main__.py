"""Usage: python /run/secrets/.run SECRET... -- PROGRAM ARGUMENT...

Runs one of the user's commands with the host's CA and proxies, and with each named secret as a
variable. Hides the secrets in its output, and fails if it leaves one in a file.
"""

import os
import re
import select
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from secret_traces import Search, hidden, masks_of, traces_of

PRIVATE = Path("/run/secrets")  # a tmpfs, so nothing in it reaches the layer
SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem")
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
)
LONGEST_VARIABLE = 100000
PIECE = 1 << 20


def variables_in(path):
    """Reads NAME=VALUE pairs, each ended by a zero byte. A missing file has none."""
    text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
    return dict(pair.split("=", 1) for pair in text.split("\0") if "=" in pair)


def ca_variables(env):
    """Returns the variables that make the usual tools trust the host's CA, beside the image's."""
    if not (PRIVATE / "ca").is_file():
        return {}
    names = [str(PRIVATE / "ca"), *SYSTEM_BUNDLES, *filter(None, map(env.get, BUNDLE_VARIABLES))]
    files = [Path(name) for name in sorted(set(names)) if Path(name).is_file()]
    bundle = PRIVATE / ".ca.pem"
    bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
    variables = dict.fromkeys(BUNDLE_VARIABLES, str(bundle))
    settings = {
        "APT_CONFIG": 'Acquire::https::CaInfo "{}";\n',
        "SYSTEM_WGETRC": "ca_certificate = {}\n",
    }
    for name, text in settings.items():
        if name not in env:
            path = PRIVATE / ("." + name.lower())
            path.write_text(text.format(bundle))
            variables[name] = str(path)
    return variables


def secret_variables(secrets, env):
    """Returns a variable for each secret that fits in one: HF_TOKEN for hf_token."""
    variables = {}
    for name, value in secrets.items():
        variable = re.sub(r"\W", "_", name).upper()
        if not env.get(variable) and b"\0" not in value and len(value) < LONGEST_VARIABLE:
            variables[variable] = os.fsdecode(value.rstrip(b"\r\n"))
    return variables


def run_masked(command, env, masks):
    """Runs the command, prints its output with the masks hidden, and returns its exit status."""
    process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    pipe = process.stdout.fileno()
    pending = b""
    while True:
        has_ended = process.poll() is not None  # a program that it started may keep the pipe open
        piece = None
        if select.select([pipe], [], [], 0 if has_ended else 0.2)[0]:
            piece = os.read(pipe, PIECE)
        pending = hidden(pending + (piece or b""), masks)
        if has_ended or piece == b"":
            write(pending)
            return process.wait()
        # The rest of a secret may be yet to come, so the last line waits for its end.
        end = max(pending.rfind(b"\n") + 1, pending.rfind(b"\r") + 1, len(pending) - PIECE)
        write(pending[:end])
        pending = pending[end:]


def write(data):
    """Prints bytes at once."""
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def changed_files(folder, since):
    """Yields the files and links below a folder that have changed. It enters no mount."""
    device = os.lstat(folder).st_dev
    for entry in list(os.scandir(folder)):
        status = entry.stat(follow_symlinks=False)
        if not entry.is_dir(follow_symlinks=False):
            if status.st_ctime >= since:
                yield entry
        elif status.st_dev == device:
            yield from changed_files(entry.path, since)


def secrets_in(entry, traces):
    """Returns the names of the secrets in a file's path or content, or in a link's target."""
    search = Search(traces)
    search.read(os.fsencode(entry.path))
    if entry.is_symlink():
        search.read(os.fsencode(os.readlink(entry.path)))  # noqa: PTH115
    elif entry.is_file():
        with Path(entry.path).open("rb") as file:
            for piece in iter(lambda: file.read(PIECE), b""):
                search.read(piece)
    return search.names


def delete_leaks(secrets, since, masks):
    """Deletes each changed file that holds a secret, and says so. Returns True if there is any.

    An engine may keep the files of a failed step for a while, so failing alone is not enough.
    """
    traces = {name: traces_of(value) for name, value in secrets.items()}
    has_leaked = False
    for entry in changed_files("/", since):
        for name in sorted(secrets_in(entry, traces)):
            message = f"imagesmith: the command left the secret {name} in {entry.path}\n"
            write(b"\n" + hidden(os.fsencode(message), masks))
            has_leaked = True
            with suppress(OSError):
                Path(entry.path).unlink()
    return has_leaked


def main(words):
    """Runs the command, and returns the exit status for the step."""
    names, command = words[: words.index("--")], words[words.index("--") + 1 :]
    env = variables_in(Path("/proc/self/environ"))  # Python adds to os.environ as it starts
    env = {**variables_in(PRIVATE / "proxies"), **env, **ca_variables(env)}
    secrets = {name: (PRIVATE / name).read_bytes() for name in names}
    env.update(secret_variables(secrets, env))
    masks = masks_of(list(secrets.values()))
    (PRIVATE / ".started").touch()
    since = (PRIVATE / ".started").stat().st_ctime - 1  # some file systems keep whole seconds
    try:
        status = run_masked(command, env, masks) if secrets else subprocess.call(command, env=env)
    except OSError as error:
        write(os.fsencode(f"imagesmith: cannot start {command[0]}: {error.strerror}\n"))
        return 127
    if secrets and delete_leaks(secrets, since, masks):
        return 1
    return 128 - status if status < 0 else status


sys.exit(main(sys.argv[1:]))
