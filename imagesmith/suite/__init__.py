"""The checks, and their runner. This package is copied into the image under test and runs there.

It uses only the standard library and the framework, and Python 3.6 must be able to run it.
The names below are public, for the adapters and checks of plugins.
"""

from imagesmith.suite import reference, shared
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import Lacks, RanOnCpu, WrongValue, expect
from imagesmith.suite.device import Device
from imagesmith.suite.operators import ArrayDevice

__all__ = [
    "ArrayDevice",
    "Checks",
    "Device",
    "Lacks",
    "RanOnCpu",
    "WrongValue",
    "expect",
    "reference",
    "shared",
]
