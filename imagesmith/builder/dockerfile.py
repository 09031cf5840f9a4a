"""Writes a build plan as a Dockerfile. Pure."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence

from imagesmith.builder import steps
from imagesmith.config.extras import Extension
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import series

MARK = "Rendered by imagesmith"
_SECRETS = "--mount=type=secret,id=network --mount=type=secret,id=ca"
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


def _header(plan: steps.BuildPlan) -> str:
    lines = [f"# {plan.description}."]
    if plan.offline:
        lines.append(f"# {MARK}. It builds with no network.")
    else:
        lines.append(f"# {MARK}. Mirrors, proxies and a private CA come in as the optional")
        lines.append(
            "# secrets `network` and `ca`, and reach no layer; scripts/network describes them."
        )
    if (platform := plan.base.platform) != AMD64:
        lines.append(
            f"# Build it on {platform.name}, or with --platform {platform} under emulation."
        )
    return "\n".join([*lines, f"ARG BASE={plan.base.name}", ""])


def _instruction(step: steps.Step, offline: bool) -> str:
    match step:
        case steps.InstallDebs(packages):
            scripts = f"{_TMPFS} {_bind('scripts', '/run/scripts')}"
            return _run(scripts, _SECRETS, f"sh /run/scripts/install-debs {shlex.join(packages)}")
        case steps.InstallJetPack(l4t, cuda, packages):
            command = (
                f"sh /opt/scripts/install-jetpack {shlex.join([series(l4t), cuda, *packages])}"
            )
            return _run(_SECRETS, _bind("scripts", "/opt/scripts"), command)
        case steps.InstallConda(role):
            command = f"sh /opt/conda/install-conda /opt/conda/{role}.sha256 /opt/{role}"
            return f"COPY locks/{role}.sha256 /opt/conda/\n" + _run(_SECRETS, command)
        case steps.InstallUv(python):
            pip = f"{shlex.quote(python)} -m pip install --require-hashes"
            command = f". /opt/pip/network && {pip} --target /out/opt/tools -r /opt/pip/uv.txt"
            return "COPY scripts/network locks/uv.txt /opt/pip/\n" + _run(_SECRETS, command)
        case steps.InstallWheels():
            return _install_wheels(step, offline)
        case steps.InstallBuiltWheel():
            return _install_built_wheel(step)
        case steps.MakeVenv(python, version):
            return _run(_TOOLS, f"sh /run/tools/make-venv {shlex.quote(python)} {version}")
        case steps.LinkToolkit():
            return _run(_TOOLS, "sh /run/tools/link-toolkit")
        case steps.RunScript(name):
            command = f"{steps.VENV}/bin/python -B /opt/prepare/{name}"
            return _run(_bind("prepare", "/opt/prepare"), command)
        case steps.BuildTorch():
            return _build_torch(step)
        case steps.BuildExtension(extension):
            return _build_extension(extension, offline)
        case steps.LoadExtensions(modules, extensions):
            arguments = shlex.join([",".join(modules), *extensions])
            return _run(_TOOLS, f"python -B /run/tools/load-extensions {arguments}")
        case steps.Copy(sources, target, stage):
            origin = f"--from={stage} " if stage else ""
            return f"COPY {origin}{' '.join(sources)} {target}"
        case steps.Unpack(archive):
            return f"ADD {archive} /"
        case steps.SetEnv(variables, path):
            if path:  # the image's settings start here, so a blank line comes first
                return "\n" + _continued(
                    "ENV", [f"PATH={':'.join(path)}:$PATH", *_pairs(variables)]
                )
            return _continued("ENV", _pairs(variables))
        case steps.SetLabels(labels, with_base_name):
            if with_base_name:
                base = f"org.opencontainers.image.base.name={steps.BASE}"
                return "ARG BASE\n" + _continued("LABEL", [base, *_pairs(labels)])
            return _continued("LABEL", _pairs(labels))
        case steps.SetUser(user):
            return f"USER {_literal(user)}"
        case steps.SetCommand(command):
            return f"CMD {json.dumps(list(command))}"


def _install_wheels(step: steps.InstallWheels, offline: bool) -> str:
    wheels = step.wheels
    source = f"{_SECRETS} --mount=type=cache,target=/run/uv"
    if offline:
        source = _bind(f"wheels/{wheels.name}", "/run/wheels")
    lock = f"/run/{wheels.name}.txt"
    command = f"sh /run/tools/install-wheels {lock}"
    if wheels.torch_index:
        command = f"TORCH_BUILD={wheels.torch_index} {command}"
    if step.python:
        command += f" --python {shlex.quote(step.python)} --target {steps.SITE_PACKAGES}"
    if wheels.layer == "source":
        command += " --no-build-isolation"
    mount = _bind(f"locks/{wheels.name}.txt", lock)
    return _run(_TOOLS, source, mount, f"{command} # {wheels.digest}")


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
    return _run(_TOOLS, _SECRETS, _bind("jetson", "/opt/jetson"), variables, command)


def _build_extension(extension: Extension, offline: bool) -> str:
    variables = "".join(f"{name}={shlex.quote(value)} " for name, value in extension.env)
    command = f"{variables}sh /run/tools/build-extension"
    if extension.folder:
        folder = f"/opt/src/{extension.name}"
        return f"COPY extensions/{extension.name} {folder}\n" + _run(_TOOLS, f"{command} {folder}")
    lock = f"extension-{extension.name}.txt"
    source = _bind("wheels/extensions", "/run/wheels") if offline else _SECRETS
    command += f" --no-binary :all: --require-hashes -r /opt/src/{lock}"
    return f"COPY locks/{lock} /opt/src/\n" + _run(_TOOLS, source, command)


def _run(*lines: str) -> str:
    return _continued("RUN", lines)


def _continued(instruction: str, lines: Sequence[str]) -> str:
    indent = " " * len(f"{instruction} ")
    return f"{instruction} " + f" \\\n{indent}".join(lines)


def _bind(source: str, target: str) -> str:
    return f"--mount=type=bind,source={source},target={target}"


def _pairs(values: Mapping[str, str]) -> list[str]:
    return [f"{name}={_literal(value)}" for name, value in values.items()]


def _literal(value: str) -> str:
    """Quotes a value of ENV or LABEL, so that nothing is expanded."""
    if re.fullmatch(r"[\w.,:/=+-]+", value, re.ASCII):
        return value
    return '"' + re.sub(r'(["$\\])', r"\\\1", value) + '"'
