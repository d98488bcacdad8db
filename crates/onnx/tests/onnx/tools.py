"""Holds the command to ONNX Runtime on files that tools write: `tools.py target/debug/rushlight`.

The tools are ONNX Runtime's optimisers and quantisers, skl2onnx and onnxscript. Operators and
options that these small models do not bring out are tried as single nodes. Every operator of
`com.microsoft` and `ai.onnx.ml` that the manual lists must turn up.
"""

import logging
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import onnxscript
import skl2onnx
import torch
import transformers
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.transformers import fusion_options, optimizer
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm, tree
from torch import nn

COMMAND = Path(sys.argv[1]).resolve()
PAGE = Path(__file__).resolve().parents[4] / "docs/onnx-operators.md"
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
random = np.random.default_rng(0)
torch.manual_seed(0)
onnxruntime.set_default_logger_severity(3)
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
seen, failures, checked = set(), [], []


def x(*shape):
    return random.standard_normal(shape).astype("f4")


def u8(*shape):
    return random.integers(0, 256, shape).astype("u1")


def session(path, level="ORT_DISABLE_ALL", saved=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(saved)
    options.intra_op_num_threads = 1
    # Without VNNI, its products of u8 and i8 otherwise saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


def results(path, feed, repeat):
    files = [folder / f"input_{number}.pb" for number in range(len(feed))]
    for file, value in zip(files, feed.values(), strict=True):
        file.write_bytes(numpy_helper.from_array(value).SerializeToString())
    flags = ["--out", folder / "out", "--overwrite", "--repeat", repeat, "--device", "cpu"]
    done = subprocess.run(
        [COMMAND, "run", path, *files, *flags], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return lambda number: numpy_helper.to_array(
        onnx.load_tensor(folder / f"out/output_{number}.pb")
    )


def compare(name, model, feed, step=0.0):
    """A quantised model may round a few values the other way, which moves an output by `step`."""
    path = folder / "checked.onnx"
    onnx.save(model if isinstance(model, onnx.ModelProto) else onnx.load(model), path)
    seen.update(f"{node.domain}.{node.op_type}" for node in onnx.load(path).graph.node)
    checked.append(name)
    try:
        wanted = session(path).run(None, feed)
        for repeat in "1", "3":
            output = results(path, feed, repeat)
            for number, want in enumerate(wanted):
                if isinstance(want, list):
                    want = np.array([list(row.values()) for row in want], "f4")
                got = output(number)
                if want.dtype.kind == "O":
                    assert got.tolist() == want.tolist()
                    continue
                assert (got.shape, got.dtype) == (want.shape, want.dtype)
                got, want = got.astype("f8"), want.astype("f8")
                np.testing.assert_allclose(got, want, 1e-4, 1e-4 + step)
                moved = 1 - np.isclose(got, want, 1e-4, 1e-4, equal_nan=True).mean()
                assert moved <= 0.05, f"{moved:.0%} of the values differ"
    except AssertionError as error:
        failures.append(name)
        print(f"{name}: {str(error)[:700]}")


def exported(module, feed, opset=17):
    path = folder / "float.onnx"
    inputs = tuple(torch.from_numpy(value) for value in feed.values())
    axes = {name: {0: "batch"} for name in feed}
    if "input_ids" in feed:
        axes = {name: {0: "batch", 1: "sequence"} for name in feed}
    options = {"input_names": list(feed), "dynamic_axes": axes, "opset_version": opset}
    torch.onnx.export(module.eval(), inputs, path, dynamo=False, **options)
    return path


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def check_runtime_tools(name, path, feed):
    changed = folder / "changed.onnx"

    def check(how, step=0.0):
        compare(f"{name}, {how}", changed, feed, step)
        again = folder / "again.onnx"
        session(changed, "ORT_ENABLE_EXTENDED", again)
        compare(f"{name}, {how} and optimised", again, feed, step)

    session(path, "ORT_ENABLE_EXTENDED", changed)
    compare(f"{name}, optimised", changed, feed)
    # Two steps of an output that spans its range in 255.
    step = 2 * np.ptp(session(path).run(None, feed)[0]) / 255
    kinds = quantization.QuantType
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    for weights, per_channel in (kinds.QUInt8, False), (kinds.QInt8, True):
        options = {"weight_type": weights, "per_channel": per_channel, "extra_options": extra}
        quantization.quantize_dynamic(path, changed, reduce_range=per_channel, **options)
        check(f"dynamic {weights}", step)
        if name == "cnn":
            for form in quantization.QuantFormat:
                options |= {"activation_type": kinds.QUInt8, "reduce_range": per_channel}
                quantization.quantize_static(path, changed, Calibration(feed), form, **options)
                check(f"{form} {weights}", step)
                del options["activation_type"], options["reduce_range"]


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.left = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.LeakyReLU(0.1))
        self.right = nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.SiLU())
        self.gate = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.head = nn.Sequential(
            nn.AvgPool2d(2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(16, 32),
            nn.ReLU(),
            nn.Linear(32, 40),
        )

    def forward(self, image):
        y = self.stem(image)
        return self.head(torch.cat([y + self.left(y), self.right(y) * self.gate(y)], 1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, batch_first=True, bidirectional=True)

    def forward(self, steps):
        return self.lstm(steps)[0]


class Hidden(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def check_networks():
    feed = {"image": x(4, 3, 8, 8)}
    check_runtime_tools("cnn", exported(Cnn(), feed), feed)
    feed = {"steps": x(2, 5, 6)}
    check_runtime_tools("lstm", exported(Recurrent(), feed), feed)

    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    config._attn_implementation = "eager"
    feed = {"input_ids": random.integers(0, 50, (2, 7))}
    feed["attention_mask"] = (np.arange(7) < [[7], [4]]).astype("i8")
    path = exported(Hidden(transformers.BertModel(config, add_pooling_layer=False)), feed)
    check_runtime_tools("bert", path, feed)
    for bits, symmetric, operators in (
        (4, True, ("MatMul", "Gather")),
        (4, False, None),
        (8, False, None),
    ):
        options = {"block_size": 32, "is_symmetric": symmetric, "op_types_to_quantize": operators}
        tool = matmul_nbits_quantizer.MatMulNBitsQuantizer(onnx.load(path), bits=bits, **options)
        tool.process()
        compare(f"bert, {bits} bits, {options}", tool.model.model, feed)
    for separate in False, True:
        options = fusion_options.FusionOptions("bert")
        options.use_multi_head_attention = options.enable_gelu_approximation = separate
        model = optimizer.optimize_model(str(path), "bert", 2, 32, options, opt_level=0).model
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        narrow = {port.name: port.type.tensor_type.elem_type for port in model.graph.input}
        typed = {k: v.astype(helper.tensor_dtype_to_np_dtype(narrow[k])) for k, v in feed.items()}
        onnx.save(model, folder / "fused.onnx")
        check_runtime_tools(f"fused bert {separate}", folder / "fused.onnx", typed)


def check_scikit_learn():
    rows = x(120, 4) * [1, 3, 0.2, 9] + [0, 2, 0, -5]
    rows, fresh = rows[:80].astype("f4"), rows[80:].astype("f4")
    amount = rows @ [1, -1, 4, 0.1] + x(80)
    two, three = (amount > -2).astype("i8") * 5 + 2, np.digitize(amount, [-4, 0])
    words = np.array(["low", "middle", "high"])[three]

    def check(model, y=None, fitted=rows, given=fresh, **options):
        name = f"{model} for {None if y is None else np.unique(y)[:3]} {options}"
        converted = skl2onnx.to_onnx(model.fit(fitted, y), fitted[:1], options=options or None)
        compare(re.sub(r"\s+", " ", name), converted, {"X": given})

    few = {"n_estimators": 5, "max_depth": 4, "random_state": 0}
    for y in two, words:
        for model in (
            linear_model.LogisticRegression(),
            linear_model.SGDClassifier(loss="log_loss", random_state=0),
            tree.DecisionTreeClassifier(random_state=0),
            ensemble.RandomForestClassifier(**few),
            ensemble.GradientBoostingClassifier(**few),
            ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
        ):
            check(model, y)
        check(svm.LinearSVC(), y)
        check(linear_model.RidgeClassifier(), y)
        check(linear_model.LogisticRegression(), y, zipmap=False, raw_scores=True)
        check(ensemble.GradientBoostingClassifier(**few), y, zipmap=False, raw_scores=True)
    for model in linear_model.Ridge(), ensemble.ExtraTreesRegressor(**few):
        check(model, np.stack([amount, -2 * amount], 1))
    check(ensemble.GradientBoostingRegressor(**few), amount)
    check(ensemble.RandomForestRegressor(**few), amount, given=x(5000, 4))
    for model in (
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.MaxAbsScaler(),
        preprocessing.Binarizer(threshold=0.5),
        *(preprocessing.Normalizer(norm) for norm in ("l1", "l2", "max")),
    ):
        check(model)
    check(preprocessing.StandardScaler(), None, rows.astype("f8"), fresh.astype("f8"))
    holes = np.where(random.random(fresh.shape) < 0.2, np.float32("nan"), fresh)
    check(ensemble.RandomForestRegressor(**few), amount, given=holes)
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), [0, 3]), (preprocessing.MinMaxScaler(), [1])
    )
    check(pipeline.make_pipeline(columns, linear_model.LogisticRegression()), three)
    check(impute.SimpleImputer(), given=holes)
    for categories in words[:, None].astype("O"), three[:, None]:
        check(
            preprocessing.OneHotEncoder(handle_unknown="ignore"), None, categories[:2], categories
        )
        check(preprocessing.OrdinalEncoder(), None, categories, categories)


@onnxscript.script(default_opset=op)
def doubled(start: FLOAT[2], most: INT64) -> FLOAT[2]:
    value = op.Identity(start)
    for _ in range(most):
        value = value * 2.0
        done = op.ReduceSum(value, keepdims=0) > 20.0
        if done:
            break
    return value


def node(domain, name, *inputs, outputs=1, step=0.0, **attributes):
    """An output is left out if its place in `outputs` is false."""
    names = ["" if value is None else f"in{at}" for at, value in enumerate(inputs)]
    outputs = [True] * outputs if isinstance(outputs, int) else outputs
    given = [f"out{at}" if wanted else "" for at, wanted in enumerate(outputs)]
    kind = helper.np_dtype_to_tensor_dtype(inputs[0].dtype)
    rest = zip(inputs[1:], names[1:], strict=True)
    graph = helper.make_graph(
        [helper.make_node(name, names, given, domain=domain, **attributes)],
        name,
        [helper.make_tensor_value_info("in0", kind, inputs[0].shape)],
        [helper.make_empty_tensor_value_info(output) for output in given if output],
        [numpy_helper.from_array(np.asarray(value), own) for value, own in rest if own],
    )
    opsets = [helper.make_opsetid(*pair) for pair in (("", 17), (MICROSOFT, 1), (ML, 4))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    compare(f"{name} {str(attributes)[-150:]}", model, {"in0": inputs[0]}, step)


def check_microsoft_nodes():
    def check(*arguments, **attributes):
        node(MICROSOFT, *arguments, **attributes)

    y, lengths = x(2, 5, 8), np.array([5, 3], "i4")
    mask = (np.arange(5) < lengths[:, None]).astype("i4")
    check("Gelu", y)
    check("FastGelu", y)
    check("QuickGelu", y)
    check("TransposeMatMul", y, x(2, 5, 3), transA=1, alpha=0.5)
    check("FusedMatMul", x(5, 2, 3, 4), x(6, 2, 3, 4), transBatchA=1, transBatchB=1, transB=1)
    check("FusedGemm", x(3, 4), x(4, 5), x(5), activation="LeakyRelu", activation_alpha=0.3)
    numbers = {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}
    check("FusedConv", x(1, 2, 4, 4), x(3, 2, 3, 3), x(3), x(1, 3, 2, 2), **numbers)
    node("", "SimplifiedLayerNormalization", y, x(8), epsilon=0.1)
    check("SkipLayerNormalization", y, x(1, 5, 8), x(8), x(8), x(8), outputs=[1, 0, 0, 1])
    check("SkipSimplifiedLayerNormalization", y, x(2, 5, 8), x(8), x(8), outputs=[1, 0, 0, 1])
    ids, tables = random.integers(0, 2, (2, 5), "i4"), [x(9, 8), x(6, 8), x(2, 8), x(8), x(8)]
    check("EmbedLayerNormalization", ids, 1 - ids, *tables, mask, outputs=3)
    for given in None, lengths, np.array([5, 4, 1, 0], "i4"), mask, mask[:, None].repeat(5, 1):
        check("Attention", y, x(8, 24), x(24), given, num_heads=2)
    more = None, None, x(2, 2, 5, 5)
    check(
        "Attention", y, x(8, 14), x(14), *more, num_heads=2, qkv_hidden_sizes=[4, 4, 6], scale=0.2
    )
    past = x(2, 2, 2, 3, 4)
    check("Attention", y, x(8, 24), x(24), None, past, outputs=2, num_heads=2, unidirectional=1)
    check("MultiHeadAttention", x(2, 3, 8), y, x(2, 5, 6), x(22), mask, x(1, 2, 3, 5), num_heads=2)
    check("MultiHeadAttention", y, past[0], past[1], num_heads=2)
    more = x(24), None, None, past[0], past[1]
    check("MultiHeadAttention", y, -y, y, *more, outputs=3, num_heads=2, unidirectional=1)

    scale, zero = np.float32(0.02), np.uint8(120)
    own, result = (scale, zero), (np.float32(0.03), np.uint8(100))
    check("QuantizeLinear", y, *own)
    check("DequantizeLinear", u8(3, 4), *own)
    signed = u8(40, 9).view("i1"), scale, np.int8(-3)
    check(
        "QLinearAdd",
        *signed,
        u8(9).view("i1"),
        scale * 1.3,
        np.int8(0),
        scale * 2,
        np.int8(9),
        step=1,
    )
    check("QLinearSoftmax", u8(40, 9), *own, np.float32(1 / 256), np.uint8(0), opset=13, step=1)
    check("QLinearWhere", y > 0, u8(2, 5, 8), *own, u8(8), *result, scale * 1.7, zero, step=1)
    pool = {"kernel_shape": [3, 3], "pads": [1] * 4, "channels_last": 1, "step": 1}
    check("QLinearAveragePool", u8(2, 6, 6, 3), *own, scale * 0.77, zero, **pool)
    check(
        "QGemm", u8(4, 3), *own, u8(4, 5), x(5) ** 2, u8(5), u8(5).astype("i4"), transA=1, alpha=0.5
    )
    check("MatMulIntegerToFloat", u8(2, 3, 4), u8(4, 5), scale, x(5), zero, u8(5), x(5))
    check("QAttention", u8(2, 5, 8), u8(8, 24), x(24), scale, scale, mask, zero, zero, num_heads=2)
    tables = [u8(*table.shape) for table in tables]
    check(
        "QEmbedLayerNormalization",
        ids,
        1 - ids,
        *tables,
        mask,
        *[scale] * 5,
        *[zero] * 5,
        outputs=2,
    )
    blocks = {"K": 40, "N": 5, "block_size": 16}
    check("MatMulNBits", x(3, 40), u8(5, 3, 8), x(5, 3), x(5, 3), None, x(5), **blocks)
    check("MatMulNBits", x(3, 40), u8(5, 3, 4), x(5, 3), u8(5, 1), bits=2, **blocks)


def check_ml_nodes():
    rows = x(30, 2)
    rows[::7] = np.nan
    rows[1] = 0.5
    for mode in "LEQ", "LT", "GTE", "GT", "EQ", "NEQ":
        trees = {
            "nodes_treeids": [0, 0, 0, 1, 1, 1],
            "nodes_nodeids": [0, 1, 2] * 2,
            "nodes_featureids": [0, 0, 0, 1, 0, 0],
            "nodes_modes": [f"BRANCH_{mode}", "LEAF", "LEAF"] * 2,
            "nodes_values": [0.5] * 6,
            "nodes_truenodeids": [1, 0, 0] * 2,
            "nodes_falsenodeids": [2, 0, 0] * 2,
            "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0],
        }
        votes = {"treeids": [0, 0, 1, 1], "nodeids": [1, 2, 1, 2], "ids": [0, 0, 1, 1]}
        votes["weights"] = [0.3, -0.6, 0.1, 0.9]
        named = {f"target_{key}": value for key, value in votes.items()}
        aggregate = {"LT": "MIN", "GT": "MAX", "EQ": "AVERAGE"}.get(mode, "SUM")
        more = {"n_targets": 2, "base_values": [1.0, 2.0], "aggregate_function": aggregate}
        node(ML, "TreeEnsembleRegressor", rows, **trees, **named, **more)
    trees["nodes_modes"] = ["BRANCH_LEQ", "LEAF", "LEAF"] * 2
    for transform in "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO":
        for classes, ids, weights in (
            ([4, 5, 6], [0, 1, 2, 1], [0.3, 0.6, 0.1, 0.9]),
            ([4, 5], [0] * 4, [0.3, -0.6, 0.1, 0.9]),
            ([4, 5], [0] * 4, [0.3, 0.6, 0.1, 0.3]),
        ):
            named = {f"class_{key}": value for key, value in votes.items()}
            named |= {"class_ids": ids, "class_weights": weights, "post_transform": transform}
            node(
                ML,
                "TreeEnsembleClassifier",
                rows,
                outputs=2,
                **trees,
                classlabels_int64s=classes,
                **named,
            )
        for count in 1, 3:
            line = {"coefficients": x(2 * count).tolist(), "intercepts": x(count).tolist()}
            line["post_transform"] = transform
            node(ML, "LinearRegressor", x(9, 2), targets=count, **line)
            labels = [7, 3, 5][: max(count, 2)]
            node(ML, "LinearClassifier", x(9, 2), outputs=2, classlabels_ints=labels, **line)
    node(ML, "Normalizer", np.array([[-1, -3], [0, 0], [-4, 2]], "f4"), norm="MAX")
    node(
        ML,
        "Imputer",
        np.array([[1, -1], [-1, 4]]),
        imputed_value_int64s=[7],
        replaced_value_int64=-1,
    )
    node(ML, "FeatureVectorizer", x(3, 2), x(3, 4), inputdimensions=[3, 2])
    node(ML, "LabelEncoder", rows, keys_floats=[0.5, np.nan], values_strings=["half", "none"])


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    check_networks()
    check_scikit_learn()
    for most in 2, 9:
        feed = {"start": np.array([1, 2], "f4"), "most": np.array(most)}
        compare("a loop with a break", doubled.to_model_proto(ir_version=9), feed)
    check_microsoft_nodes()
    check_ml_nodes()

listed = set(re.findall(r"(?:com\.microsoft|ai\.onnx\.ml)\.\w+", PAGE.read_text()))
# The standard's own cases have this one.
untried = listed - seen - {f"{ML}.TreeEnsemble"}
print(f"{len(checked) - len(failures)} of {len(checked)} files match ONNX Runtime")
if untried:
    print("no file has", *sorted(untried))
sys.exit(bool(failures or untried))
