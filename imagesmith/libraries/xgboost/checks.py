"""Checks of XGBoost's training and prediction."""

import importlib
import json
import warnings

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import Lacks, RanOnCpu, expect
from imagesmith.suite.plain_device import PlainDevice

checks = Checks()


@checks.define(needs=("cuda",))
def stump(t: PlainDevice) -> None:
    """Checks training a tree with a single split on the GPU, and its predictions.

    With no shrinkage and no penalty, each leaf is the mean of its labels.
    """
    xgboost = importlib.import_module("xgboost")
    numpy = importlib.import_module("numpy")
    if not xgboost.build_info()["USE_CUDA"]:
        raise Lacks("cuda")
    features = ref.ints(512, 0, 9)
    labels = [6 if feature > 3 else 2 for feature in features]
    data = xgboost.DMatrix(numpy.array(features, "float32").reshape(-1, 1), labels)
    settings = {"device": "cuda", "max_depth": 1, "eta": 1, "lambda": 0, "base_score": 0}
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        model = xgboost.train(settings, data, 1)
        predicted = model.predict(data).tolist()
    # With no GPU that it can use, XGBoost warns and trains on the CPU.
    device = json.loads(model.save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda"):
        detail = "XGBoost took the CPU."
        if warned:
            detail += " " + str(warned[0].message)
        raise RanOnCpu(detail)
    expect(predicted, labels, "the predictions", 1e-6)
