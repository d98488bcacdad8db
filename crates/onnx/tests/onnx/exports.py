"""Holds each NAME.onnx in a folder to the checker, and to the results in NAME.N.safetensors."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import load_file

models = sorted(Path(sys.argv[1]).glob("*.onnx"))
assert models
for path in models:
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    runs = [load_file(run) for run in path.parent.glob(f"{path.stem}.*.safetensors")]
    assert len(runs) > 1
    for run in runs:
        outputs = session.run(None, {"input": run["input"]})
        assert len(outputs) == len(run) - 1
        for number, got in enumerate(outputs):
            where = f"{path.name}, output {number} from {run['input'].shape}"
            np.testing.assert_allclose(
                got, run[str(number)], 1e-4, 1e-5, err_msg=where, strict=True
            )
print(f"{len(models)} exports pass the checker and match ONNX Runtime")
