"""Which files of a project go into its image."""

import base64
import io
import json
import random
import string
import subprocess
import zipfile

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from imagesmith.builder.left_out import left_out_notices
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import copied_files, project_files, source_files
from imagesmith.config.extras_files import read_extras
from imagesmith.config.matrix_file import load_matrix
from imagesmith.config.secret_files import holds_secret
from imagesmith.model.errors import InputError
from tests.wheels import write_files

KEY = ec.derive_private_key(12345, ec.SECP256R1())
PEM, DER = (
    KEY.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for encoding in (serialization.Encoding.PEM, serialization.Encoding.DER)
)
TOKEN = "".join(random.Random(1).choices(string.ascii_letters, k=34))
HEX = random.Random(1).randbytes(20).hex()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


LOGINS = {
    "signing.pem": PEM,
    "deploy/id": PEM,
    "certs/bundle.crt": b"-----BEGIN CERTIFICATE-----\n" + b"A" * 9000 + b"\n" + PEM,
    "key.bin": DER,
    "team.key": "-----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----",
    "gcp.json": json.dumps({"type": "service_account", "private_key": PEM.decode()}),
    "k8s/tls.yaml": b"data:\n  tls.key: " + base64.b64encode(PEM),
    "notebook.ipynb": json.dumps({"outputs": [f"hf_{TOKEN}"]}),
    ".cache/huggingface/token": "hf_short",
    "wandb_api_key.txt": "0123abcd\n",
    ".aws/credentials": "[default]\naws_secret_access_key = abc",
    ".git-credentials": "https://me:pw@example.com",
    ".docker/config.json": '{"auths": {"r.example": {"auth": "bWU6cHc="}}}',
    ".kube/config": "users:\n- user:\n    token: abc",
    "prod.env": "DATABASE_URL=postgres://app:hunter2@db/app",
    ".streamlit/secrets.toml": 'db_password = "hunter2"',
    "conf/service.yaml": f"openai_api_key: {TOKEN}",
    "train.sbatch": f"export WANDB_API_KEY={HEX}",
    "start.bash": f"wandb login --relogin {HEX}",
    "pod.yaml": f"env:\n- name: WANDB_API_KEY\n  value: '{HEX}'",
    "secret-1.yaml": "kind: Secret\ndata:\n  url: cG9zdGdyZXM=",
    "cells.ipynb": json.dumps([f'os.environ["COHERE_API_KEY"] = "{TOKEN}"']),
    "accessKeys.csv": f"Access key ID,Secret access key\nAKIA{'A2' * 8},{HEX}",
    "win.txt": f"HF_TOKEN=hf_{TOKEN}".encode("utf-16"),
    "jwk.json": json.dumps({"kty": "EC", "d": HEX}),
    "db.yaml": "password: Zq8x-Winter!",
    "alerts.py": f'URL = "https://hooks.chat.corp/services/T1/{TOKEN}"',
    ".condarc": f"channels: [https://conda.corp/t/{HEX}/main]",
    "keys.zip": zipped({"a/id": PEM}),
    "secrets.py": 'DB_PASSWORD = "hunter2"',
    "requirements-dev.txt": "--extra-index-url https://me:hunter2@pkgs.corp/simple",
}
MAY_HOLD_LOGINS = {
    ".env": "DEBUG=1",
    "src/.env.local": "",
    ".ssh/config": "Host *",
    "requirements/gpu.txt": "-i https://pkgs.corp/s3cret/simple",
    "requirements.txt": "-f https://pkgs.corp/?key=1",
    "environment.yml": "channels:\n- https://conda.corp/t/abc/main",
    "uv.toml": '[[index]]\nurl = "https://pkgs.corp/abc/"',
    "imagesmith.yaml": "workloads:\n- {command: a, env: [HF_TOKEN=1]}",
}
HARMLESS = {
    "parse.py": 'HEADER = "-----BEGIN RSA PRIVATE KEY-----"\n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',
    "README.md": "export HF_TOKEN=hf_" + "x" * 34 + "\npostgres://user:secret@localhost",
    "team.pub": KEY.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ),
    "src/data.key": "1",
    "credentials.py": "def create(private_key: str): token = read(private_key)",
    "Cargo.lock": 'source = "registry+https://git.corp/rust/index"',
    "tokenizer.json": '{"pad_token": "[PAD]", "eos_token": "<|endoftext|>", "password": 28712}',
    "scenes.json": '{"sample_token": "ca9a282c9e77460f8360f564131a8af5"}',
    "scenes.yaml": f"sample_token: {HEX}\nnextPageToken: {TOKEN}\ncache_key: {HEX}",
    "model/token": "<eos>",
    "client.py": "Client(api_key=getApiKeyFromEnv2Or3Files(), token=token)",
    "data.zip": zipped({"a.txt": "a"}),
    "compose.yaml": "POSTGRES_PASSWORD: postgres\nHF_TOKEN: ${HF_TOKEN}",
    "env.example": "API_KEY=your-key",
    ".docker/entrypoint.sh": "exec python",
    "pyproject.toml": '[project.urls]\nDocs = "https://app.example/en/latest?a=1"\nb = 1 # https://b.example/c',
    "requirements-ci.txt": "-i https://download.pytorch.org/whl/cu128\n-i https://${T}@corp/a",
}


def kept(folder, exclusions=Exclusions()):  # noqa: B008
    files = project_files(folder, folder, exclusions).files
    return sorted(name for name, path in files.items() if not path.is_dir())


def git(folder, *arguments):
    command = ["git", "-c", "core.excludesFile=", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("ignore_file", [".dockerignore", ".gitignore"])
def test_secrets_stay_out_whatever_the_ignore_file_says(tmp_path, ignore_file):
    write_files(tmp_path, LOGINS | MAY_HOLD_LOGINS | HARMLESS | {ignore_file: "!**"})
    assert kept(tmp_path) == sorted([*HARMLESS, ignore_file])


def test_only_a_real_login_counts_against_a_users_dockerfile(tmp_path):
    files = LOGINS | MAY_HOLD_LOGINS | HARMLESS
    write_files(tmp_path, files)
    assert [name for name in files if holds_secret(tmp_path / name)] == list(LOGINS)


def test_clutter_and_our_own_output_stay_out(tmp_path):
    wanted = ["a.py", "docs/keep.md", "src/b.py"]
    others = [".git/HEAD", "env/pyvenv.cfg", "env/x", "docs/x.md", "a.lock", "b/c.log"]
    ignore = {".dockerignore": "# why\n/docs\n!docs/keep.md\n**/*.log\n.*ignore\n"}
    write_files(tmp_path, dict.fromkeys([*wanted, *others], "") | ignore | {".gitignore": "*.py"})
    assert kept(tmp_path, Exclusions(outputs=frozenset([tmp_path / "a.lock"]))) == wanted


def test_a_pattern_that_docker_refuses(tmp_path):
    write_files(tmp_path, {".dockerignore": "a\n[b"})
    with pytest.raises(InputError, match=r"dockerignore:2: `\[b` is not a pattern"):
        kept(tmp_path)


def test_gitignore_agrees_with_git(tmp_path):
    chance = random.Random(7)
    names, parts = ["a", "b", "A", "a.log"], ["a", "b", "*", "**", "*.log", "?", "[ab]", "[!a]"]
    git(tmp_path, "init", "-q")
    for case in range(60):
        files = {}
        for _ in range(12):
            folders = chance.choices(["a", "b", "A"], k=chance.randint(0, 2))
            files["/".join([*folders, chance.choice(["x", "a.log", "c"])])] = ""
        for place in (".gitignore", f"{chance.choice(names[:2])}/.gitignore"):
            lines = []
            for _ in range(chance.randint(1, 4)):
                pattern = "/".join(chance.choices(parts, k=chance.randint(1, 2)))
                start, end = chance.choice(["", "", "/", "!", "!"]), chance.choice(["", "", "/"])
                lines.append(start + pattern + end)
            files[place] = "\n".join(lines)
        folder = write_files(tmp_path / str(case), files)
        git(folder, "add", "--force", next(iter(files)))
        listed = git(folder, "ls-files", "--cached", "--others", "--exclude-standard")
        assert kept(folder) == sorted(listed.split()), files


def test_a_project_in_a_repository(tmp_path):
    git(tmp_path, "init", "-q")
    files = {".gitignore": "*.log\n/scratch", "app/a.py": "", "app/a.log": "", "scratch/b.py": ""}
    write_files(tmp_path, files)
    assert (kept(tmp_path / "app"), kept(tmp_path / "scratch")) == (["a.py"], ["b.py"])


@pytest.mark.parametrize(
    "declaration",
    [
        {"pyproject.toml": '[tool.setuptools.package-data]\npkg = ["*.so"]'},
        {"pyproject.toml": '[tool.hatch.build.targets.wheel]\nartifacts = ["_fast.*.so"]'},
        {"pyproject.toml": '[tool.poetry]\ninclude = [{path = "src/pkg/_fast.abi3.so"}]'},
        {"setup.py": 'setup(package_data={"": ["*.so"]})'},
        {"setup.cfg": "[options.package_data]\n* = *.txt, *.so"},
        {"MANIFEST.in": "recursive-include src *.so"},
    ],
)
def test_declared_package_data_is_kept(tmp_path, declaration):
    wanted = {"src/pkg/__init__.py", "src/pkg/_fast.abi3.so", "src/pkg/other.c"}
    others = {"src/pkg/other.o", "src/pkg/local.py", "build/pkg/_fast.abi3.so"}
    write_files(tmp_path, dict.fromkeys(wanted | others, "") | declaration)
    write_files(tmp_path, {".gitignore": "*.so\nlocal.py"})
    assert source_files(tmp_path, tmp_path, Exclusions()).keys() & (wanted | others) == wanted


def test_a_declared_folder_of_data_is_kept_only_in_the_package(tmp_path):
    declaration = '[tool.setuptools.package-data]\n"*" = ["data/*"]'
    files = dict.fromkeys(["pkg/__init__.py", "pkg/data/v.bin", "pkg/run.log", "data/set.bin"], "")
    write_files(tmp_path, files | {"pyproject.toml": declaration, ".gitignore": "data/\n*.log"})
    assert kept(tmp_path) == [".gitignore", "pkg/__init__.py", "pkg/data/v.bin", "pyproject.toml"]


def test_only_a_package_that_compiles_loses_what_an_earlier_build_left(tmp_path):
    write_files(tmp_path, {"pkg/_C.abi3.so": ""})
    assert "pkg/_C.abi3.so" in source_files(tmp_path, tmp_path, Exclusions())
    write_files(tmp_path, {"kernel.cu": ""})
    assert "pkg/_C.abi3.so" not in source_files(tmp_path, tmp_path, Exclusions())


def test_copy_and_waive_put_a_file_in_and_the_rest_is_named(tmp_path, monkeypatch):
    matrix = "project: .\nwaive: [file:./tests/key.pem]\n"
    matrix += "copy: {a.pem: /a, 'certs/*': /certs/, models: /models}"
    files = dict.fromkeys(["a.pem", "tests/key.pem", "certs/b.pem", "models/c.pem"], PEM)
    files |= {"certs/ca.crt": "", "models/w.bin": "", "run.log": "", "requirements.txt": "tiny"}
    files |= {"imagesmith.yaml": matrix, ".gitignore": "*.bin\n*.log", "big.bin": bytes(12_000_000)}
    monkeypatch.chdir(write_files(tmp_path, files))
    application = read_extras(load_matrix(tmp_path / "imagesmith.yaml"), tmp_path).application
    assert [copied.source.name for copied in application.copy] == ["a.pem", "ca.crt", "models"]
    assert list(copied_files(tmp_path / "models", tmp_path, Exclusions()).files) == ["w.bin"]
    assert "tests/key.pem" in kept(tmp_path, application.private)
    assert left_out_notices(application) == [
        "Left out of the image, as they may hold a key or a login: certs/b.pem, models/c.pem.",
        "Left out, as git ignores them: big.bin (12.0 MB), run.log. "
        "To put a file in anyway, name it under `copy`.",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"env: {{HF_TOKEN: hf_{TOKEN}}}", "vision.yaml:2: `env` has a token"),
        (f"labels: {{api_key: {TOKEN}}}", "`labels` has a token"),
        (f"run: [wandb login {HEX}]", "`run` has a token"),
        (f"env: {{PIP_INDEX_URL: 'https://pkgs.corp/{TOKEN}/simple'}}", "`env` has a token"),
        ("run: [curl https://me:hunter2@files.corp/a]", "`run` has a token"),
        (f"cmd: serve --api-key {TOKEN}", "`cmd` has a token"),
        (f"workloads: [[python, a.py, --token, {TOKEN}]]", "its certificate would show"),
    ],
)
def test_a_secret_that_the_image_would_show_is_refused(matrix, tmp_path, line, expected):
    with pytest.raises(InputError, match=expected) as raised:
        read_extras(load_matrix(matrix(f"pip: tiny\n{line}")), tmp_path)
    assert TOKEN not in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_setting_that_only_names_a_secret_is_taken(matrix, tmp_path):
    text = "pip: tiny\nenv: {HF_TOKEN_PATH: /run/token, EOS_TOKEN: end, PYTORCH_SECRET: ''}\n"
    text += "cmd: serve --tokenizer Qwen2.5-7B-Instruct-AWQ --api-key $KEY"
    assert read_extras(load_matrix(matrix(text)), tmp_path).application.cmd[0] == "serve"
