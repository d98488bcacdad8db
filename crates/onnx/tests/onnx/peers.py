"""Holds the command to ONNX Runtime: `peers.py target/debug/rushlight`.

The standard's cases use only each operator's newest version, and few of its options. These are
older versions and other options, and then `rushlight export` of each kind of trained run.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

COMMAND = Path(sys.argv[1]).resolve()
random = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(3)


def x(*shape):
    return random.standard_normal(shape).astype("f4")


def i(*values):
    return np.array(values, "i8")


def f(*values):
    return np.array(values, "f4")


def u8(*shape):
    return random.integers(0, 256, shape).astype("u1")


def case(op, opset, *inputs, outputs=1, **attributes):
    return op, opset, inputs, outputs, attributes


def recurrent(op, gates, opset, lengths=(5, 2, 3), **attributes):
    weights = [x(2, gates * 3, 4), x(2, gates * 3, 3), x(2, gates * 6)]
    more = [x(2, 3, 3), x(2, 9)] if op == "LSTM" else []
    inputs = [x(5, 3, 4), *weights, np.array(lengths, "i4"), x(2, 3, 3), *more]
    attributes |= {"hidden_size": 3, "direction": "bidirectional"}
    return case(op, opset, *inputs, outputs=2 + bool(more), **attributes)


IMAGE, SCALE, MIDDLE = x(2, 4, 7, 6), np.float32(0.02), np.array(120, "u1")
BOXES = f([0, 1, 1, 4, 5], [1, 0, 2, 9, 3], [1, 2, 2, 2, 2])
POOL = {"kernel_shape": [3, 2], "strides": [2, 2]}
CASES = [
    *(case(op, 11, IMAGE, axis=2) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    case("Softmax", 7, IMAGE),
    *(
        case(op, 11, IMAGE, axes=[1, -1], keepdims=0)
        for op in ("ReduceSum", "ReduceMean", "ReduceL2")
    ),
    case("ReduceMax", 13, IMAGE, axes=[0]),
    case("ReduceMean", 18, i([7, 2], [-7, 2]), i(1)),
    case("Squeeze", 11, x(1, 3, 1), axes=[-1]),
    case("Squeeze", 13, x(1, 3, 1)),
    case("Unsqueeze", 11, x(2, 3), axes=[-1, 0]),
    case("Split", 11, IMAGE, outputs=2, axis=2, split=[3, 4]),
    case("Slice", 9, IMAGE, starts=[1, -3], ends=[100, -1], axes=[2, 3]),
    case("Slice", 10, IMAGE, i(-1, 4), i(-(2**63), 0), i(2, 3), i(-2, -3)),
    case("Clip", 7, IMAGE, min=-0.5, max=0.25),
    case("Clip", 11, IMAGE, None, np.float32(0.25)),
    case("Pad", 7, IMAGE, pads=[0, 0, 1, 2, 0, 1, -1, 0], value=3.0),
    *(
        case("Pad", 19, IMAGE, i(0, 0, 3, 2, 0, 0, 1, 4), mode=it)
        for it in ("reflect", "edge", "wrap")
    ),
    case("TopK", 9, IMAGE, outputs=2, k=2, axis=2),
    case("Dropout", 7, IMAGE, ratio=0.3),
    case("Pow", 15, i(5, 7, 10), f(3, 2, 5)),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, IMAGE, f(1, 1, 2, 3), mode="linear"),
    case("Resize", 10, IMAGE, f(1, 1, 0.6, 1.7)),
    case("Resize", 10, IMAGE, f(1, 1, 0.6, 1.7), mode="linear"),
    case(
        "Resize",
        11,
        IMAGE,
        f(),
        f(),
        i(2, 4, 9, 4),
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case("Resize", 13, x(1, 1, 10, 10), None, f(1, 1, 0.7, 2.3), mode="linear"),
    case("BatchNormalization", 7, IMAGE, x(4), x(4), x(4), x(4) ** 2),
    case("BatchNormalization", 7, x(2, 3, 2), x(3, 2), x(3, 2), x(3, 2), x(3, 2) ** 2, spatial=0),
    case("InstanceNormalization", 7, x(2, 3, 5), x(3), x(3)),
    case("Gemm", 7, x(3, 2), x(4, 3), x(1, 4), transA=1, transB=1, alpha=0.5),
    case("Conv", 7, IMAGE, x(6, 2, 3, 2), x(6), group=2, dilations=[2, 1], pads=[0, 1, 2, 0]),
    case("Conv", 11, x(1, 2, 9), x(3, 2, 4), auto_pad="SAME_UPPER", strides=[2]),
    case("Conv", 11, x(1, 2, 4, 5, 6), x(3, 2, 2, 3, 2), auto_pad="SAME_LOWER"),
    case(
        "ConvTranspose", 7, IMAGE, x(4, 3, 3, 3), x(6), group=2, strides=[2, 3], pads=[1, 0, 0, 2]
    ),
    case("ConvTranspose", 11, IMAGE, x(4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", 11, IMAGE, x(4, 3, 3, 4), strides=[2, 2], output_shape=[14, 11]),
    case("MaxPool", 8, IMAGE, outputs=2, pads=[1, 0, 0, 1], **POOL),
    case("MaxPool", 12, IMAGE, outputs=2, storage_order=1, ceil_mode=1, **POOL),
    case("MaxPool", 12, IMAGE, pads=[1, 1, 1, 1], ceil_mode=1, **POOL),
    case("AveragePool", 7, IMAGE, pads=[2, 0, 1, 1], count_include_pad=1, **POOL),
    case("AveragePool", 19, IMAGE, pads=[1, 0, 0, 1], ceil_mode=1, **POOL),
    case("LpPool", 11, IMAGE, p=3, **POOL),
    case("MaxRoiPool", 7, IMAGE, BOXES, pooled_shape=[2, 3]),
    case("RoiAlign", 10, IMAGE, BOXES[:, 1:].copy(), i(0, 1, 1), output_height=2, output_width=3),
    case("OneHot", 11, i([0, -1], [2, 9]), np.array(3), f(-1, 1), axis=1),
    case("GatherND", 12, IMAGE, i([[1, -1]], [[3, 0]]), batch_dims=1),
    case("DFT", 17, x(2, 400, 1).astype("f8"), onesided=1),
    case("DFT", 20, x(1, 134, 2).astype("f8"), inverse=1),
    case("MatMulInteger", 10, u8(3, 3000) | 128, u8(3000, 2) | 128),
    case(
        "QLinearConv",
        10,
        u8(1, 2, 5, 5),
        SCALE,
        MIDDLE,
        u8(3, 2, 3, 3),
        f(1, 2, 3) / 900,
        MIDDLE,
        SCALE,
        MIDDLE,
    ),
    recurrent("RNN", 1, 7, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.2]),
    recurrent("GRU", 3, 7, clip=1.5),
    recurrent("GRU", 3, 14, linear_before_reset=1),
    recurrent("LSTM", 4, 7),
    recurrent("LSTM", 4, 14, input_forget=1),
    # Where the standard is silent, or its text and its shape inference disagree.
    case("Squeeze", 13, x(1, 3, 1), i()),
    *(case("ReduceMean", 18, x(2, 0).astype(kind), i(1)) for kind in ("f4", "i8")),
    *(recurrent(op, gates, 14, (0, 5, 0)) for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))),
    case(
        "LSTM",
        14,
        x(0, 2, 1),
        x(1, 4, 1),
        x(1, 4, 1),
        None,
        None,
        x(1, 2, 1),
        x(1, 2, 1),
        outputs=3,
        hidden_size=1,
    ),
    *(
        case(op, 19, IMAGE, auto_pad="VALID", ceil_mode=1, kernel_shape=[2, 3], strides=[2, 2])
        for op in ("MaxPool", "AveragePool", "LpPool")
    ),
    *(
        case("ConvTranspose", 11, IMAGE, x(4, 3, 2, 1), x(3), strides=[3, 4], auto_pad=it)
        for it in ("SAME_UPPER", "SAME_LOWER")
    ),
]


def rushlight(*arguments):
    subprocess.run([COMMAND, *arguments, "--device", "cpu"], check=True, stdout=subprocess.DEVNULL)


def compare(folder, path, feed):
    wanted = onnxruntime.InferenceSession(path).run(None, feed)
    for name, value in feed.items():
        np.save(folder / f"{name}.npy", value)
    for repeat in "1", "3":
        files = (folder / f"{name}.npy" for name in feed)
        rushlight("run", path, *files, "--out", folder / "out", "--repeat", repeat)
        for number, want in enumerate(wanted):
            got = np.load(folder / f"out/output_{number}.npy")
            rtol = 1e-3 if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, want, rtol, 1e-4, strict=True)


def check_operator(folder, op, opset, inputs, outputs, attributes):
    names = ["" if value is None else f"in{at}" for at, value in enumerate(inputs)]
    results = [helper.make_empty_tensor_value_info(f"out{at}") for at in range(outputs)]
    kind = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    first = helper.make_tensor_value_info("in0", kind, inputs[0].shape)
    rest = zip(inputs[1:], names[1:], strict=True)
    stored = [numpy_helper.from_array(np.asarray(value), name) for value, name in rest if name]
    node = helper.make_node(op, names, [result.name for result in results], **attributes)
    graph = helper.make_graph([node], op, [first], results, stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    onnx.save(model, folder / "model.onnx")
    compare(folder, folder / "model.onnx", {"in0": inputs[0]})


def check_export(folder, data, inputs):
    rushlight("train", *data, "--epochs", "1", "--out", folder / "run")
    rushlight("export", folder / "run", folder / "run.onnx")
    onnx.checker.check_model(folder / "run.onnx", full_check=True)
    for value in inputs:
        compare(folder, folder / "run.onnx", {"input": value})


def check_predictions(folder):
    """The exported regression, scaling and all, is what `predict` gives."""
    call = [COMMAND, "predict", folder / "run", folder / "table.csv"]
    predicted = subprocess.run(call, check=True, capture_output=True, text=True).stdout.split()[1:]
    rows = np.loadtxt(folder / "table.csv", "f4", delimiter=",", skiprows=1)[:, :2]
    (got,) = onnxruntime.InferenceSession(folder / "run.onnx").run(None, {"input": rows})
    np.testing.assert_allclose(got[:, 0], np.array(predicted, "f4"), 1e-4, 1e-4)


with tempfile.TemporaryDirectory() as name:
    folder, failures = Path(name), 0
    for each in CASES:
        try:
            check_operator(folder, *each)
        except (AssertionError, subprocess.CalledProcessError) as error:
            print(f"{each[0]} at opset {each[1]} with {each[4]}: {str(error)[:600]}")
            failures += 1
    np.savetxt(folder / "table.csv", x(40, 3) * 9, "%.3f", ",", header="a,b,y", comments="")
    (folder / "text.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 40)
    check_export(folder, [folder / "table.csv"], [x(1, 2), x(9, 2)])
    check_predictions(folder)
    check_export(folder, [], [x(1, 1, 8, 8), x(5, 1, 8, 8)])
    check_export(folder, [folder / "text.txt"], [i([3]), random.integers(0, 20, (3, 64))])
    print(
        f"{len(CASES) - failures} of {len(CASES)} operators, and 3 trained runs, match ONNX Runtime"
    )
    sys.exit(failures > 0)
