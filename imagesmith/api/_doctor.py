"""`doctor`."""

from imagesmith.config.flags import read_image
from imagesmith.diagnose.doctor.checks import examine
from imagesmith.diagnose.doctor.survey import survey_host
from imagesmith.model import answers
from imagesmith.model.choices import ENGINES
from imagesmith.options import arguments
from imagesmith.options.arguments import command, engine_name


@command
def doctor(*, image: str | None = None, engine: str | None = None) -> answers.HostReport:
    """Checks this host's GPUs, driver, engine and disk. It changes nothing."""
    survey = survey_host(
        arguments.one_of("engine", engine_name(engine), ENGINES),
        read_image(arguments.word("image", image)) if image else None,
    )
    checks = tuple(answers.HostCheck(**vars(check)) for check in examine(survey))
    findings = tuple(check.finding for check in checks if check.finding)
    return answers.HostReport(checks=checks, findings=findings, host=survey.model_dump(mode="json"))
