"""Fits y = a + 2b with LightGBM's C library, on the device that is named, and checks the fit."""

import ctypes
import os
import random
import sys

ROWS, FLOAT32, FLOAT64 = 20000, 0, 1
library = ctypes.CDLL(os.environ["CONDA_PREFIX"] + "/lib/lib_lightgbm.so")
library.LGBM_GetLastError.restype = ctypes.c_char_p
assert os.environ["CONDA_SHLVL"] == "1", "the environment is not activated"


def call(name, *arguments):
    if getattr(library, f"LGBM_{name}")(*arguments):
        sys.exit(library.LGBM_GetLastError().decode())


random.seed(0)
features = (ctypes.c_double * (2 * ROWS))(*(random.random() for _ in range(2 * ROWS)))
labels = (ctypes.c_float * ROWS)(*(features[2 * i] + 2 * features[2 * i + 1] for i in range(ROWS)))
settings = f"objective=regression learning_rate=0.3 device_type={sys.argv[1]} verbose=-1".encode()
data, booster, done = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
call("DatasetCreateFromMat", features, FLOAT64, ROWS, 2, 1, settings, None, ctypes.byref(data))
call("DatasetSetField", data, b"label", labels, ROWS, FLOAT32)
call("BoosterCreate", data, settings, ctypes.byref(booster))
for _ in range(int(os.environ["TREES"])):
    call("BoosterUpdateOneIter", booster, ctypes.byref(done))

predicted, count = (ctypes.c_double * ROWS)(), ctypes.byref(ctypes.c_int64())
call(
    "BoosterPredictForMat", booster, features, FLOAT64, ROWS, 2, 1, 0, 0, -1, b"", count, predicted
)
error = sum(abs(predicted[i] - labels[i]) for i in range(ROWS)) / ROWS
print(f"mean error on {sys.argv[1]}: {error:.4f}")
assert error < 0.05
