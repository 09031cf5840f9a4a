"""Names the GPUs that a column of a report stands for."""

from imagesmith.compat.tables import table

# The best-known products of each arch. A test checks that each name is read as that arch.
WELL_KNOWN = {
    30: ("K10", "GTX 680"),
    32: ("Jetson TK1",),
    35: ("K40", "GTX 780"),
    37: ("K80",),
    50: ("M10", "GTX 750"),
    52: ("M60", "GTX 980"),
    53: ("Jetson Nano", "Jetson TX1"),
    60: ("P100",),
    61: ("P40", "GTX 1080"),
    62: ("Jetson TX2",),
    70: ("V100",),
    72: ("Jetson Xavier",),
    75: ("T4", "RTX 2080"),
    80: ("A100", "A30"),
    86: ("A10", "A40", "RTX 3090"),
    87: ("Jetson Orin",),
    89: ("L4", "L40S", "RTX 4090"),
    90: ("H100", "H200", "GH200"),
    100: ("B200", "GB200"),
    103: ("B300", "GB300"),
    107: ("Rubin",),
    110: ("Jetson Thor",),
    120: ("RTX 5090", "RTX PRO 6000"),
    121: ("DGX Spark",),
}


def gpus_of(arch: int) -> list[str]:
    """Returns the names of a few GPUs of the arch, with those that the user added."""
    added = table("archs").get(str(arch), {}).get("added_gpus", ())
    return [*WELL_KNOWN.get(arch, ()), *added]
