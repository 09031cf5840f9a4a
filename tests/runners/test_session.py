import pytest

from imagesmith.model.record import Record
from imagesmith.runners import session

HELLO, GOODBYE = b'T {"event": "hello"}\n', b'T {"event": "goodbye"}\n'


def listen(*chunks):
    listener = session.Listener("T", Record(suite="", gpu_access="none"), print)
    listener.listen(iter([(chunk, b"warning") for chunk in chunks]), lambda: None, patience=60)
    return listener.record


def test_events_are_found_amid_noise_and_across_chunks():
    assert listen(b"banner\n" + HELLO[:9], HELLO[9:] + b"\xff\n", GOODBYE).complete


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([], "did not start"),
        ([HELLO], "ended early"),
        ([HELLO, b'X {"event": "goodbye"}\n'], "ended early"),
        ([HELLO, b'T {"event": "attempt", "status": "fine"}\n', GOODBYE], "garbled"),
        (
            [
                HELLO,
                b'T {"event": "image", "python": 7}\n',
            ],
            "garbled",
        ),
        ([HELLO, *[b"x" * (1 << 20)] * 65, GOODBYE], "printed more than"),
    ],
)
def test_anything_else_is_trouble(chunks, expected):
    record = listen(*chunks)
    assert not record.complete and expected in record.trouble.message
