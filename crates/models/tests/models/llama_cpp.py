"""Holds the command to llama.cpp: `llama_cpp.py target/debug/rushlight LLAMA_BIN [PART]...`.

- `architectures`: small random models keep the logits of `transformers` in a file that we write,
  there and here.
- `keys`: with each key or tensor of a file changed in turn, we compute what llama.cpp does.
- `mixes`: each quantisation gives each tensor the format that llama.cpp's does.
- `smollm2`: our files of a real model are as small and as good as those of `llama-quantize`.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
import tokenizers
import torch
import transformers as hf

COMMAND, LLAMA = (Path(argument).resolve() for argument in sys.argv[1:3])
PROMPT = "The quick brown fox, 12345 naïve  1 times."
SIZES = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 257,
}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
LONG = {"rope_type": "longrope", "short_factor": [1.5] * 6, "long_factor": [1, 2, 3, 4, 5, 6]}
LINEAR = {"rope_type": "linear", "factor": 4.0}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
MODELS = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"rope_parameters": LINEAR}),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "yarn", **SCALED}}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen3_moe": ("qwen3_moe", {**EXPERTS, "moe_intermediate_size": 16, "norm_topk_prob": True}),
    "phi3": (
        "phi3",
        {
            "rope_parameters": LONG,
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 16,
        },
    ),
    "gemma3": (
        "gemma3_text",
        {
            "sliding_window": 5,
            "sliding_window_pattern": 2,
            "rope_scaling": LINEAR,
            "final_logit_softcapping": 5.0,
        },
    ),
    "gpt_oss": (
        "gpt_oss",
        {
            **EXPERTS,
            "sliding_window": 5,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        },
    ),
}
failures = []
torch.manual_seed(0)
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def run(*command):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, check=False, errors="replace"
    )
    assert done.returncode == 0, f"{command}: {done.stderr[-2000:]}"
    return done


def expect(holds, what):
    print("ok  " if holds else "FAIL", what)
    if not holds:
        failures.append(what)


def byte_tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    described = json.loads(inner.to_str())
    described["model"]["vocab"] |= {"<s>": 256, "</s>": 257, "he": 258}
    described["model"]["merges"] = [["h", "e"]]
    inner = tokenizers.Tokenizer.from_str(json.dumps(described))
    return hf.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>")


def written(name, kind, settings):
    """A random model, and the f32 file that we write of it."""
    config = hf.AutoConfig.for_model(kind, **json.loads(json.dumps(SIZES | settings)))
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for key, value in model.state_dict().items():
        is_scale = value.dim() == 1 and key.endswith("weight")
        value.uniform_(0.5, 1.5) if is_scale else value.normal_(0, 0.2)
    model.save_pretrained(folder / name)
    byte_tokenizer().save_pretrained(folder / name)
    return model, quantized(folder / name, "f32")


def quantized(model, kind):
    path = folder / f"{Path(model).name}-{kind}.gguf"
    run(COMMAND, "quantize", model, path, "--type", kind, "--overwrite")
    return path


def theirs(path):
    """The tokens of the prompt, and the log-probabilities of the next."""
    out = Path(tempfile.mkdtemp(dir=folder))
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 256, "-t", 1, "--no-warmup"]
    saving = ["--save-logits", "--logits-output-dir", out, "--tensor-filter", "none"]
    run(LLAMA / "llama-debug", "-m", path, "-p", PROMPT, *exact, *saving)
    tokens = np.fromfile(out / f"llamacpp-{path.stem}-tokens.bin", "i4").tolist()
    logits = np.fromfile(out / f"llamacpp-{path.stem}.bin", "f4")
    return tokens, torch.from_numpy(logits).log_softmax(0).numpy()


def ours(path):
    """The same, for the likeliest tokens."""
    flags = ["--max-tokens", 1, "--logprobs", 20, "--json", "--device", "cpu"]
    line = json.loads(run(COMMAND, "generate", path, "--prompt", PROMPT, *flags).stdout)
    return line["prompt_tokens"], dict(line["top_logprobs"][0])


def compare(name, path, tolerance=1e-4):
    """llama.cpp looks GELU up in a table of f16, so models with that need a wider tolerance."""
    (tokens, wanted), (own_tokens, found) = theirs(path), ours(path)
    error = max(abs(wanted[token] - value) for token, value in found.items())
    expect(tokens == own_tokens and error < tolerance, f"{name}: off llama.cpp by {error:.1e}")
    return tokens, found


def architectures():
    for name, (kind, settings) in MODELS.items():
        model, path = written(name, kind, settings)
        tokens, found = compare(name, path, 5e-3 if name in ("gpt2", "gemma3") else 1e-4)
        wanted = model(torch.tensor([tokens])).logits[0, -1].log_softmax(0).tolist()
        error = max(abs(wanted[token] - value) for token, value in found.items())
        expect(error < 2e-4, f"{name}: off transformers by {error:.1e}")


def edited(path, keys, change=dict):
    """A key of `None` is removed. One without a dot at its start follows the architecture."""
    reader = gguf.GGUFReader(path)
    values = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
    architecture = values.pop("general.architecture")
    values |= {key[1:] if key[0] == "." else f"{architecture}.{key}": keys[key] for key in keys}
    writer = gguf.GGUFWriter(folder / "edited.gguf", architecture)
    for key, value in values.items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind.UINT32 if kind == kind.INT32 else kind)
    for name, value in change({tensor.name: tensor.data for tensor in reader.tensors}).items():
        writer.add_tensor(name, np.array(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "edited.gguf"


def fused(tensors):
    for block in 0, 1:
        for part in "weight", "bias":
            parts = [tensors.pop(f"blk.{block}.attn_{letter}.{part}") for letter in "qkv"]
            tensors[f"blk.{block}.attn_qkv.{part}"] = np.concatenate(parts)
    return tensors


def without(pattern):
    return lambda tensors: {k: v for k, v in tensors.items() if not re.search(pattern, k)}


def keys():
    names = "llama", "llama3", "qwen2", "gemma3"
    files = {name: written(name, *MODELS[name])[1] for name in names}
    for name, changed, *change in [
        ("qwen2", {"rope.scaling.yarn_attn_factor": 0.878, "rope.scaling.yarn_beta_fast": 2.0}),
        ("qwen2", {"rope.scaling.attn_factor": 1.2}),
        ("qwen2", {"rope.scaling.type": "none"}),
        ("qwen2", {"rope.scaling.type": None}),
        ("qwen2", {"rope.scaling.original_context_length": None, "rope.freq_base": None}),
        ("llama", {"rope.scale_linear": 4.0}),
        ("llama", {"rope.scale_linear": 4.0, "rope.scaling.factor": 0.0}),
        ("llama", {"rope.scaling.attn_factor": 1.2}),
        ("llama3", {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}),
        ("llama", {"attention.sliding_window": 3, "attention.scale": 9.0, "logit_scale": 2.0}),
        ("llama", {"attention.head_count": [4, 4], "attention.layer_norm_rms_epsilon": 0.1}),
        ("llama", {".tokenizer.ggml.add_bos_token": True, ".tokenizer.ggml.add_eos_token": True}),
        ("llama", {".tokenizer.ggml.pre": None}),
        ("llama", {}, fused),
        ("qwen2", {}, fused),
        ("llama", {}, without(r"attn_k\.bias|blk\.0.*bias")),
        ("qwen2", {}, without("bias")),
        ("gemma3", {"attention.sliding_window": None}),
        ("gemma3", {"final_logit_softcapping": None, "rope.freq_base_swa": 50.0}),
    ]:
        label = f"{name} with {changed or change[0].__name__}"
        compare(label, edited(files[name], changed, *change), 5e-3 if name == "gemma3" else 1e-4)


def formats(path):
    reader = gguf.GGUFReader(path)
    found = {tensor.name: tensor.tensor_type for tensor in reader.tensors}
    return found, reader.fields["general.file_type"].contents()


def by_llama_cpp(source, kind):
    path = folder / f"theirs-{kind}.gguf"
    run(LLAMA / "llama-quantize", "--allow-requantize", source, path, kind, 2)
    return path


def mixes():
    wide = {"hidden_size": 256, "head_dim": 64, "num_key_value_heads": 1, "num_hidden_layers": 9}
    _, floats = written("wide", "llama", wide)
    for kind in "q8_0", "q6_k", "q5_k_m", "q5_0", "q4_k_m", "q4_0", "q3_k_m", "q2_k":
        same = formats(quantized(folder / "wide", kind)) == formats(by_llama_cpp(floats, kind))
        expect(same, f"{kind} has the same formats")
    for kind in "iq4_nl", "iq4_xs":
        blocks = by_llama_cpp(floats, kind)
        files = quantized(blocks, "f32"), by_llama_cpp(blocks, "f32")
        own, other = ({t.name: t.data.tobytes() for t in gguf.GGUFReader(f).tensors} for f in files)
        expect(own == other, f"{kind} decodes to the same floats")


def scored(path):
    """The perplexity, and what llama.cpp makes of the file's tokens."""
    flags = ["-f", folder / "text.txt", "-c", 256, "--chunks", 4, "-t", 2, "--no-warmup", "-v"]
    done = run(LLAMA / "llama-perplexity", "-m", path, *flags)
    said = done.stdout + done.stderr
    stops = sorted(set(re.findall(r"EOG token +=\s+(\d+)", said)))
    return float(re.search(r"PPL = ([\d.]+)", said)[1]), stops


def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (folder / "text.txt").write_text(topics["execmodel"] + topics["exceptions"])
    floats = quantized(name, "bf16")
    for kind in "q8_0", "q4_k_m":
        files = quantized(name, kind), by_llama_cpp(floats, kind)
        (own, stops), (other, _) = map(scored, files)
        ratio = files[0].stat().st_size / files[1].stat().st_size
        expect(own < 1.02 * other, f"{kind}: perplexity {own}, and llama.cpp's {other}")
        expect(abs(ratio - 1) < 0.03, f"{kind}: {ratio:.4f} of its size")
    expect(stops == ["0", "2", "4"], f"it stops at {stops}")
    template = hf.AutoTokenizer.from_pretrained(name).chat_template
    turn = [{"role": "user", "content": PROMPT + topics["execmodel"][:3000]}]
    text = hf.AutoTokenizer.from_pretrained(name).apply_chat_template(turn, tokenize=False)
    (folder / "text.txt").write_text(text)
    flags = ["-f", folder / "text.txt", "--ids", "--no-escape"]
    tokens = json.loads(run(LLAMA / "llama-tokenize", "-m", files[0], *flags).stdout)
    # This is the tokenizer as it was trained. `transformers` no longer splits its digits.
    published = tokenizers.Tokenizer.from_file(hf.utils.cached_file(name, "tokenizer.json"))
    expect(tokens == published.encode(text).ids, f"the same {len(tokens)} tokens")
    expect(template.encode() in files[0].read_bytes()[: 4 << 20], "the same template")


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    for part in architectures, keys, mixes, smollm2:
        if part.__name__ in sys.argv[3:] or not sys.argv[3:]:
            part()
sys.exit(bool(failures))
