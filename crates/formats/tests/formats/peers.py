"""Writes files with each format's own package, and checks ours with it. Run by python.rs."""

import argparse
import json
import os
import sys
import warnings

import numpy as np

rng = np.random.default_rng(0)


def described(arrays, metadata=()):
    def describe(array):
        values = np.asarray(array).astype("<f8").reshape(-1) + 0.0
        bits = values.view("<u8").tolist()
        return [list(array.shape), [None if np.isnan(x) else b for x, b in zip(values, bits)]]

    return {"tensors": {name: describe(a) for name, a in arrays.items()}, "metadata": metadata}


def job_gguf():
    import gguf

    expected = {}
    for file, order in [("little.gguf", "LITTLE"), ("big.gguf", "BIG")]:
        writer = gguf.GGUFWriter(file, "llama", endianess=gguf.GGUFEndian[order])
        writer.add_custom_alignment(64)
        writer.add_array("tokens", ["a", "é"])
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_float32("eps", 1e-5)
        writer.add_int8("small", -3)
        arrays = {
            t: np.arange(6).astype(t).reshape(2, 3)
            for t in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
        }
        for name, array in arrays.items():
            writer.add_tensor(name, array.copy())
        kinds = [
            "BF16",
            "Q4_0",
            "Q4_1",
            "Q5_0",
            "Q5_1",
            "Q8_0",
            "Q2_K",
            "Q3_K",
            "Q4_K",
            "Q5_K",
            "Q6_K",
            "MXFP4",
            "IQ4_NL",
            "IQ4_XS",
        ]
        for name in kinds if order == "LITTLE" else []:
            kind = gguf.GGMLQuantizationType[name]
            count, size = gguf.GGML_QUANT_SIZES[kind]
            blocks = rng.integers(0, 256, (16, 1024 // count * size), dtype=np.uint8)
            writer.add_tensor(name, blocks, raw_dtype=kind)
            arrays[name] = gguf.dequantize(blocks, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        metadata = ['tokens=["a", "é"]', "nested=[[1, 2], [3]]", "eps=1e-5", "small=-3"]
        expected[file] = described(arrays, metadata)
    return expected


def job_numpy():
    codes = ["?", "u1", "i1", "<i2", ">i2", "u2", "u4", "u8", "i4", ">i8", "f2", "f4", ">f4", "f8"]
    arrays = {f"a{i}": (rng.random((2, 3, 4)) * 100).astype(c) for i, c in enumerate(codes)}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3)), "row": np.arange(3)}
    arrays["fortran"] = np.asfortranarray(arrays["a12"])
    np.savez("plain.npz", **arrays)
    np.savez_compressed("deflated.npz", **arrays)
    np.savez("none.npz")
    expected = {"plain.npz": described(arrays), "deflated.npz": described(arrays)}
    for version in [1, 2, 3]:
        with open(f"v{version}.npy", "wb") as file:
            np.lib.format.write_array(file, arrays["fortran"], (version, 0))
        expected[f"v{version}.npy"] = described({f"v{version}": arrays["fortran"]})
    return expected | {"none.npz": described({})}


def job_check_numpy():
    for name, array in np.load("plain.npz").items():
        ours = np.load(f"ours-{name}.npy")
        assert ours.shape == array.shape and (ours == array).all(), name


def job_torch():
    import torch
    from safetensors.torch import save_file

    def of(tensors, metadata=()):
        return described({n: t.detach().double().numpy() for n, t in tensors.items()}, metadata)

    kinds = [
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "bool",
    ]
    old = {kind: (torch.rand(2, 3) * 100).to(getattr(torch, kind)) for kind in kinds}
    old |= {"scalar": torch.tensor(4.0), "empty": torch.zeros(0, 2)}
    new = {k: torch.arange(5).to(getattr(torch, k)) for k in ["uint16", "uint32", "uint64"]}
    for kind in ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]:
        new[kind] = torch.arange(256, dtype=torch.uint8).view(getattr(torch, f"float8_{kind}"))
    save_file(old | new, "all.safetensors", {"format": "pt"})

    base = torch.arange(6.0)
    image = torch.arange(8.0).view(1, 2, 2, 2).to(memory_format=torch.channels_last)
    marked = torch.ones(2)
    marked.note = "a tensor with attributes"
    old |= {"t": base.view(2, 3).t(), "step": base[3::2], "wide": base.expand(2, 6)}
    old |= {"image": image, "marked": marked, "parameter": torch.nn.Parameter(base)}
    torch.save(old | new, "zip.pt")
    torch.save(old | new, "protocol4.pt", pickle_protocol=4)
    torch.save(old, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(base, "lone.pt")

    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.rand(4, 2)).sum().backward()
    optimizer.step()
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    extras = {"args": argparse.Namespace(seed=7), "size": base.shape, "best": np.float32(1)}
    torch.save(state | extras, "checkpoint.pt")
    flat = {f"model.{name}": tensor for name, tensor in state["model"].items()}
    for index, moments in state["optimizer"]["state"].items():
        flat |= {f"optimizer.state.{index}.{name}": t for name, t in moments.items()}
    notes = ["optimizer.param_groups.0.betas=[0.9, 0.999]", "args.seed=7", "size=[6]"]

    torch.save(model, "module.pt")
    torch.save(model, "legacy_module.pt", _use_new_zipfile_serialization=False)
    torch.save({"x": torch.eye(2).to_sparse()}, "sparse.pt")
    stored = {name: t for name, t in (old | new).items() if name in kinds or name in new}
    return {
        "all.safetensors": of(stored | {n: old[n] for n in ["scalar", "empty"]}, ["format=pt"]),
        "zip.pt": of(old | new),
        "protocol4.pt": of(old | new),
        "legacy.pt": of(old),
        "lone.pt": of({"lone": base}),
        "checkpoint.pt": of(flat, notes),
        "module.pt": "state_dict",
        "legacy_module.pt": "state_dict",
        "sparse.pt": "only dense tensors",
    }


def job_check_safetensors():
    import safetensors

    def tensors(name):
        with open(name, "rb") as file:
            return dict(safetensors.deserialize(file.read()))

    assert tensors("ours.safetensors") == tensors("all.safetensors")


if __name__ == "__main__":
    # Random blocks hold NaN and infinite scales on purpose.
    warnings.simplefilter("ignore")
    os.chdir(sys.argv[2])
    if expected := globals()[f"job_{sys.argv[1]}"]():
        with open("expected.json", "w") as file:
            json.dump(expected, file)
