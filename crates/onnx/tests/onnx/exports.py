"""Holds each NAME.onnx in a folder to the checker, and to the results in NAME.N.safetensors.

A file that holds only an input is one on which the model must fail.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from safetensors.numpy import load_file


def outputs_of(session, x):
    try:
        return session.run(None, {"input": x})
    except (Fail, InvalidArgument, RuntimeException) as error:
        return error


onnxruntime.set_default_logger_severity(4)
models = sorted(Path(sys.argv[1]).glob("*.onnx"))
assert models
for path in models:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    runs = [load_file(run) for run in path.parent.glob(f"{path.stem}.*.safetensors")]
    assert len(runs) > 1
    for run in runs:
        where = f"{path.name} on {run['input'].shape}"
        outputs = outputs_of(session, run["input"])
        if len(run) == 1:
            assert isinstance(outputs, Exception), f"{where} did not fail"
            continue
        assert not isinstance(outputs, Exception), f"{where}: {outputs}"
        assert len(outputs) == len(run) - 1
        for number, got in enumerate(outputs):
            np.testing.assert_allclose(
                got, run[str(number)], 1e-4, 1e-5, err_msg=f"{where}, output {number}", strict=True
            )
print(f"{len(models)} exports pass the checker and match ONNX Runtime")
