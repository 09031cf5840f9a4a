"""What a node would print for a run that was captured on an H100."""

import json

from tests.certify.records import captured


def suite_output(name, token, **found):
    certificate = captured(name)
    record, gpu = certificate.record, certificate.gpu
    seen = {"uuid": gpu.uuid, "name": gpu.name, "arch": 90, "integrated": False}
    events = [
        {"event": "hello"},
        {"event": "image", **record.model_dump(exclude={"processes", "attempts"})},
        {"event": "found", "gpus": [seen], "chosen": seen, "driver": gpu.driver, **found},
        *({"event": "process", **each.model_dump()} for each in record.processes),
        *({"event": "attempt", **each.model_dump()} for each in record.attempts),
        {"event": "goodbye", "seconds": record.seconds},
    ]
    return "".join(f"\n{token} {json.dumps(event)}\n" for event in events).encode()
