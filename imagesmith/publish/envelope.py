"""An in-toto statement about one image, signed in a DSSE envelope. Pure."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imagesmith.oci.registry import as_bytes
from imagesmith.publish.keys import PrivateKey, PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"

Envelope = dict[str, Any]


@dataclass(frozen=True)
class Statement:
    digests: tuple[str, ...]  # of its subjects
    predicate_type: str
    predicate: Any


def sign_envelope(name: str, statement: Statement, key: PrivateKey) -> Envelope:
    payload = as_bytes(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"sha256": d[7:]}} for d in statement.digests],
            "predicateType": statement.predicate_type,
            "predicate": statement.predicate,
        }
    )
    signature = base64.b64encode(key.sign(_to_be_signed(payload))).decode()
    return {
        "payloadType": PAYLOAD_TYPE,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [{"keyid": "", "sig": signature}],  # cosign refuses an id of our choosing
    }


def verify_envelope(envelope: Envelope, keys: Sequence[PublicKey]) -> Statement | None:
    """None unless one of the keys has signed exactly these bytes."""
    try:
        payload = base64.b64decode(envelope["payload"], validate=True)
        signatures = [base64.b64decode(entry["sig"]) for entry in envelope["signatures"]]
        message = _to_be_signed(payload)
        is_signed = any(key.accepts(signature, message) for key in keys for signature in signatures)
        if envelope["payloadType"] != PAYLOAD_TYPE or not is_signed:
            return None
        fields = json.loads(payload)
        digests = tuple(f"sha256:{subject['digest']['sha256']}" for subject in fields["subject"])
        return Statement(digests, str(fields["predicateType"]), fields.get("predicate"))
    except (ValueError, KeyError, TypeError):
        return None


def claimed_type(envelope: Envelope) -> str:
    """Its predicate's type, on nobody's word."""
    try:
        return str(json.loads(base64.b64decode(envelope["payload"]))["predicateType"])
    except (ValueError, KeyError, TypeError):
        return ""


def _to_be_signed(payload: bytes) -> bytes:
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
