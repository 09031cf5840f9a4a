"""Signs and verifies in-toto statements about an image, in DSSE envelopes. It does no I/O."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from imagesmith.oci.registry import as_bytes
from imagesmith.publish.keys import PrivateKey, PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"

Envelope = dict[str, Any]


@dataclass(frozen=True)
class Statement:
    """Holds what is signed about an image: a certificate or an SBOM, as the predicate."""

    digests: tuple[str, ...]  # of the manifests that the statement is about
    predicate_type: str
    predicate: Any


def sign_envelope(name: str, statement: Statement, key: PrivateKey) -> Envelope:
    """Signs a statement about an image in the repository `name`, and returns the DSSE envelope."""
    subjects = [{"name": name, "digest": {"sha256": digest[7:]}} for digest in statement.digests]
    payload = as_bytes(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": subjects,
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
    """Returns the envelope's statement if one of the keys has signed it, and otherwise None."""
    try:
        payload = base64.b64decode(envelope["payload"], validate=True)
        signatures = [base64.b64decode(entry["sig"]) for entry in envelope["signatures"]]
        message = _to_be_signed(payload)
        is_signed = any(
            key.accepts(signature, message) for key, signature in product(keys, signatures)
        )
        if envelope["payloadType"] != PAYLOAD_TYPE or not is_signed:
            return None
        fields = json.loads(payload)
        digests = tuple(f"sha256:{subject['digest']['sha256']}" for subject in fields["subject"])
        return Statement(digests, str(fields["predicateType"]), fields.get("predicate"))
    except (ValueError, KeyError, TypeError):
        return None


def claimed_type(envelope: Envelope) -> str:
    """Returns the predicate type in an envelope without checking its signature, or "" if none."""
    try:
        return str(json.loads(base64.b64decode(envelope["payload"]))["predicateType"])
    except (ValueError, KeyError, TypeError):
        return ""


def _to_be_signed(payload: bytes) -> bytes:
    """Returns the bytes that a DSSE signature covers: the payload with its type and lengths."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)
