"""`scan`."""

from typing import Unpack

from imagesmith.model.answers import scanning as answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, engine_name
from imagesmith.options.command import command
from imagesmith.options.gpus import GpuKeywords, read_gpu_choice
from imagesmith.workflows import scan as workflow


@command
def scan(
    target: Files,
    *,
    package: Words = None,
    project: Files = None,
    from_file: Files = None,
    driver: Word | None = None,
    platform: str | None = None,
    extension: Words = None,
    waive: Words = None,
    report: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[GpuKeywords],
) -> answers.Scan:
    """Reads the GPU code in an image, wheel, folder or binary, or in what a build would install.

    It returns an Audit for a list, a glob, `from_file` or `report`, and for several images.
    With `package`, `project` or `from_file`, `target` may be None.
    """
    request = workflow.ScanRequest(
        targets=arguments.words("target", target),
        packages=arguments.words("package", package),
        projects=arguments.words("project", project),
        target_files=arguments.files("from_file", from_file),
        gpu_choice=read_gpu_choice(options),
        driver=arguments.optional_word("driver", driver),
        platform=arguments.optional_word("platform", platform),
        extensions=arguments.words("extension", extension),
        waivers=arguments.words("waive", waive),
        report_folder=arguments.optional_file("report", report),
        is_list=isinstance(target, list | tuple),
    )
    if not (request.targets or request.packages or request.projects or request.target_files):
        raise InputError(
            f"target: {target!r} is not something that can be scanned.",
            "Give an image, a file or a folder.",
        )
    return workflow.scan(request, engine_name(engine), progress or Progress())
