"""Lets ThrustRTC size its launches on sm_90 and later.

Its occupancy calculator knows no GPU after sm_8x. On a later GPU, Sort, Transform and every other
launch that it sizes fail with nothing but "An internal error happend".
"""

from edit import edit

STARTED = "check_i(native.n_trtc_try_init())\n"
AS_AMPERE = '''

def _size_launches_as_on_sm80():
    """Added by imagesmith. The library calls the driver through a pointer, which this replaces."""
    import ctypes

    from .Native import path_thrustrtc

    major, minor, shared_memory = 75, 76, 81
    limits = {major: 8, minor: 0, shared_memory: 164 << 10}
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.c_int, ctypes.c_int)
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(path_thrustrtc), "cuDeviceGetAttribute")
    ask = kind(pointer.value)

    @kind
    def answer(value, attribute, device):
        status = ask(value, major, device)
        is_newer = status == 0 and value[0] > limits[major]
        status = ask(value, attribute, device)
        if is_newer and attribute in limits:
            value[0] = min(value[0], limits[attribute])
        return status

    pointer.value = ctypes.cast(answer, ctypes.c_void_p).value
    return answer


_answer = _size_launches_as_on_sm80()
'''


def main() -> None:
    """Edits the installed ThrustRTC, so that it sizes launches on a newer GPU as on sm_80."""
    edit("ThrustRTC", "__init__.py", (STARTED, STARTED + AS_AMPERE, 1))


if __name__ == "__main__":
    main()
