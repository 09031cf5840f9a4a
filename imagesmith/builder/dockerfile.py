"""Writes a build plan as a Dockerfile. Pure."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence

from imagesmith.builder import steps
from imagesmith.config.context_files import MARK
from imagesmith.config.extras import Extension
from imagesmith.config.own_dockerfile import quoted
from imagesmith.engine.secrets import SECRET_MOUNTS
from imagesmith.model.labels import BASE_NAME_LABEL
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import series

_WIDTH = 100
_TMPFS = "--mount=type=tmpfs,target=/run"  # mounts below a tmpfs leave no trace in the layer
_TOOLS = f"{_TMPFS} --mount=type=bind,from=tools,source=/out/opt/tools,target=/run/tools"


def dockerfile(plan: steps.BuildPlan) -> str:
    stages = [stage_text(stage, plan.offline) for stage in plan.stages]
    return "\n".join([_header(plan), *stages])


def stage_text(stage: steps.Stage, offline: bool) -> str:
    lines = [f"# {line}" for line in stage.comment.splitlines()]
    lines.append(f"FROM {stage.parent} AS {stage.name}" if stage.name else f"FROM {stage.parent}")
    lines += [_instruction(step, offline) for step in stage.steps]
    return "\n".join(lines) + "\n"


def changes_text(key: str) -> str:
    """Writes last stages, which export what the stage `after` has changed in the stage `before`."""
    roots = [f"--mount=type=bind,from={name},target=/run/{name}" for name in ("before", "after")]
    command = f"sh /run/export-changes /run/before /run/after /.changes # {key}"
    run = _run(f"{_TMPFS} {_script('export-changes')}", *roots, command)
    return f"FROM before AS changes\n{run}\n\nFROM scratch\nCOPY --from=changes /.changes/ /\n"


def _header(plan: steps.BuildPlan) -> str:
    lines = [f"# {plan.description}."]
    if plan.offline:
        lines.append(f"# {MARK}. It builds with no network.")
    else:
        lines.append(f"# {MARK}. scripts/network describes the two secrets, which are optional.")
    if (platform := plan.base.platform) != AMD64:
        lines.append(
            f"# Build it on {platform.name}, or with --platform {platform} under emulation."
        )
    return "\n".join([*lines, f"ARG BASE={plan.base.name}", ""])


def _instruction(step: steps.Step, offline: bool) -> str:
    match step:
        case steps.InstallDebs():
            return _install_debs(step)
        case steps.InstallJetPack(l4t, cuda, packages):
            command = (
                f"sh /opt/scripts/install-jetpack {shlex.join([series(l4t), cuda, *packages])}"
            )
            return _run(SECRET_MOUNTS, _bind("scripts", "/opt/scripts"), command)
        case steps.InstallConda(role):
            command = f"sh /opt/conda/install-conda /opt/conda/{role}.sha256 /opt/{role}"
            return f"COPY locks/{role}.sha256 /opt/conda/\n" + _run(SECRET_MOUNTS, command)
        case steps.InstallUv(python):
            pip = f"{shlex.quote(python)} -m pip install --require-hashes"
            command = f". /opt/pip/network && {pip} --target /out/opt/tools -r /opt/pip/uv.txt"
            return "COPY scripts/network locks/uv.txt /opt/pip/\n" + _run(SECRET_MOUNTS, command)
        case steps.InstallWheels():
            return _install_wheels(step, offline)
        case steps.InstallBuiltWheel():
            return _install_built_wheel(step)
        case steps.LinkToolkit():
            return _run(_TOOLS, _script("link-toolkit"), "sh /run/link-toolkit")
        case steps.RunScript(name):
            command = f"{steps.VENV}/bin/python -B /opt/prepare/{name}"
            return _run(_bind("prepare", "/opt/prepare"), command)
        case steps.BuildTorch():
            return _build_torch(step)
        case steps.BuildExtension(extension):
            return _build_extension(extension, offline)
        case steps.LoadExtensions(modules, extensions):
            arguments = shlex.join([",".join(modules), *extensions])
            return _run(
                _TOOLS, _script("load-extensions"), f"python -B /run/load-extensions {arguments}"
            )
        case steps.BuildPackage():
            return _build_package(step)
        case steps.PreferInstalled(folder):
            mounts = f"{_TMPFS} {_script('prefer-installed')}"
            return _run(mounts, f"sh /run/prefer-installed {shlex.quote(folder)}")
        case steps.AddUser(user, folder):
            arguments = shlex.join(filter(None, [user, folder]))
            return _run(f"{_TMPFS} {_script('add-user')}", f"sh /run/add-user {arguments}")
        case steps.Run(command):
            return f"RUN {_users_command(command)}"
        case steps.Copy(sources, target, stage, owner):
            flags = (f"--from={stage} " if stage else "") + (f"--chown={owner} " if owner else "")
            words = [*sources, target]
            is_plain = all(re.fullmatch(r"[\w./*+-]+", word) for word in words)
            return f"COPY {flags}{' '.join(words) if is_plain else _words(words)}"
        case steps.Unpack(archive):
            return f"ADD {archive} /"
        case steps.SetEnv(variables, path, library_path):
            first = [f"PATH={':'.join(path)}:$PATH"] if path else []
            first += [f"LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{folder}" for folder in library_path]
            return _wrapped("ENV", [*first, *_pairs(variables)])
        case steps.SetLabels(labels, with_base_name):
            if with_base_name:
                base = f"{BASE_NAME_LABEL}={steps.BASE}"
                return "ARG BASE\n" + _wrapped("LABEL", [base, *_pairs(labels)])
            return _wrapped("LABEL", _pairs(labels))
        case steps.SetUser(user):
            return f"USER {quoted(user)}"
        case steps.SetCommand(command):
            return f"CMD {_words(command)}"
        case steps.SetEntrypoint(command):
            return f"ENTRYPOINT {_words(command)}"
        case steps.SetWorkdir(folder):
            return f"WORKDIR {folder}"
        case steps.Expose(ports):
            return f"EXPOSE {' '.join(ports)}"


def _install_debs(step: steps.InstallDebs) -> str:
    mounts = [f"{_TMPFS} {_bind('scripts', '/run/scripts')}", SECRET_MOUNTS]
    command = f"sh /run/scripts/install-debs {shlex.join(step.packages)}"
    if step.lock:
        mounts.append(_bind(f"locks/{step.lock}", f"/run/{step.lock}"))
        digest = hashlib.sha256(" ".join(step.versions).encode()).hexdigest()[:16]
        command = f"LOCK=/run/{step.lock} {command} # {digest}"
    return _run(*mounts, command)


def _install_wheels(step: steps.InstallWheels, offline: bool) -> str:
    wheels = step.wheels
    source = f"{SECRET_MOUNTS} --mount=type=cache,target=/run/uv"
    if offline or wheels.are_fetched:
        source = _bind(f"wheels/{wheels.name}", "/run/wheels")
    lock = f"/run/{wheels.name}.txt"
    command = f"sh /run/tools/install-wheels {lock}"
    if wheels.torch_index:
        command = f"TORCH_BUILD={wheels.torch_index} {command}"
    if step.new_venv:
        command = f"NEW_VENV={shlex.quote(step.new_venv)} {command}"
    if wheels.layer == "source":
        command += " --no-build-isolation"
    lines = [_TOOLS, source, _bind(f"locks/{wheels.name}.txt", lock), command]
    if step.python:
        lines.append(f"    --python {shlex.quote(step.python)} --target {step.target}")
    return _run(*lines) + f" # {wheels.digest}"


def _install_built_wheel(step: steps.InstallBuiltWheel) -> str:
    mount = _bind("wheel", "/opt/wheel")
    if step.stage:
        mount = f"--mount=type=bind,from={step.stage},source=/opt/wheel,target=/opt/wheel"
    python = f"{steps.VENV}/bin/python"
    install = "/run/tools/bin/uv pip install --no-cache --no-config --no-deps"
    return _run(
        _TOOLS,
        mount,
        f"{install} --python {python} /opt/wheel/*.whl",
        f"&& {{ {python} -m compileall -qq {steps.SITE_PACKAGES} || true; }}",
    )


def _build_torch(step: steps.BuildTorch) -> str:
    variables = f'PATH="{steps.VENV}/bin:$PATH"'
    if step.commit:
        variables += f" TORCH_COMMIT={step.commit}"
    command = f"sh /opt/jetson/build-torch {shlex.join([step.version, '/opt/wheel', *step.edits])}"
    return _run(_TOOLS, SECRET_MOUNTS, _bind("jetson", "/opt/jetson"), variables, command)


def _build_extension(extension: Extension, offline: bool) -> str:
    command = f"{_assignments(dict(extension.env))}sh /run/build-package"
    script = _script("build-package")
    if extension.folder:
        folder = f"/opt/src/{extension.name}"
        copy = f"COPY extensions/{extension.name} {folder}\n"
        return copy + _run(_TOOLS, script, f"{command} {folder}")
    lock = f"extension-{extension.name}.txt"
    source = _bind("wheels/extensions", "/run/wheels") if offline else SECRET_MOUNTS
    command += f" --no-binary :all: --require-hashes -r /opt/src/{lock}"
    return f"COPY locks/{lock} /opt/src/\n" + _run(_TOOLS, source, script, command)


def _build_package(step: steps.BuildPackage) -> str:
    source = what = f"/opt/src/{step.source}"
    if step.subdirectory:
        what = f"{step.name} @ file://{source}#subdirectory={step.subdirectory}"
    env = {**step.env, "TOOLS": f"{steps.BUILD_TOOLS}/{step.name}", "VERSION": step.version}
    command = f"{_assignments(env)}sh /run/build-package {shlex.quote(what)}"
    return f"COPY sources/{step.source} {source}\n" + _run(
        _TOOLS, _script("build-package"), command
    )


def _assignments(env: Mapping[str, str]) -> str:
    return "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())


def _users_command(command: str | Sequence[str]) -> str:
    """A line that a builder could take for its own syntax is written as a list."""
    if not isinstance(command, str):
        return _words(command)
    is_plain = command.isprintable() and not re.search(r"^\s*[-\[#]|<<|\\\s*$", command)
    return command if is_plain else _words(["/bin/sh", "-c", command])


def _words(words: Sequence[str]) -> str:
    return json.dumps(list(words))


def _script(name: str) -> str:
    return _bind(f"steps/{name}", f"/run/{name}")


def _wrapped(instruction: str, pairs: Sequence[str]) -> str:
    lines: list[str] = []
    for pair in pairs:
        if lines and len(f"{instruction} {lines[-1]} {pair} \\") <= _WIDTH:
            lines[-1] += f" {pair}"
        else:
            lines.append(pair)
    return _continued(instruction, lines)


def _run(*lines: str) -> str:
    return _continued("RUN", lines)


def _continued(instruction: str, lines: Sequence[str]) -> str:
    indent = " " * len(f"{instruction} ")
    return f"{instruction} " + f" \\\n{indent}".join(lines)


def _bind(source: str, target: str) -> str:
    return f"--mount=type=bind,source={source},target={target}"


def _pairs(values: Mapping[str, str]) -> list[str]:
    return [f"{name}={quoted(value)}" for name, value in values.items()]
