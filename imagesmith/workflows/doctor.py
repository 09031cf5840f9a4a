"""The steps of `doctor`."""

from imagesmith.config.flags import read_image
from imagesmith.diagnose.doctor.checks import examine
from imagesmith.diagnose.doctor.survey import survey_host
from imagesmith.model.answers import diagnosing as answers


def doctor(engine_name: str, image: str | None) -> answers.HostReport:
    """Gathers the facts of this host, and judges them. `image` is used to try GPU access."""
    survey = survey_host(engine_name, read_image(image) if image else None)
    checks = tuple(answers.HostCheck(**vars(check)) for check in examine(survey))
    findings = tuple(check.finding for check in checks if check.finding)
    return answers.HostReport(checks=checks, findings=findings, host=survey.model_dump(mode="json"))
