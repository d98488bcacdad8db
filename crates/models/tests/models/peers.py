"""What `transformers`, `peft`, `timm` and `gguf` compute, for `peers.rs` to compare with.

`write FOLDER` makes a folder for each model, with `expected.safetensors` and `expected.json`.
`read FOLDER` loads what Rushlight saved there, and checks it against the logits saved beside it.
"""

import json
import sys
from pathlib import Path

import gguf
import peft
import timm
import torch
import torchvision
import transformers as hf
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

STOPS = [5, 17]
SIZES = {
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": STOPS,
}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
YARN = {"rope_type": "yarn", **SCALED}
GPT2 = {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 64, "vocab_size": 48}
LANGUAGE_MODELS = {
    "gpt2": hf.GPT2Config(**GPT2, bos_token_id=1, eos_token_id=STOPS),
    "llama": hf.LlamaConfig(**SIZES, attention_bias=True, mlp_bias=True, pad_token_id=3),
    "llama3": hf.LlamaConfig(
        **SIZES, head_dim=16, rope_parameters=LLAMA3, tie_word_embeddings=True
    ),
    "qwen2": hf.Qwen2Config(**SIZES, rope_parameters=dict(YARN)),
    "qwen2-window": hf.Qwen2Config(
        **SIZES, use_sliding_window=True, sliding_window=4, max_window_layers=1
    ),
    "qwen3": hf.Qwen3Config(**SIZES, head_dim=16, tie_word_embeddings=True),
    "gpt-oss": hf.GptOssConfig(
        **SIZES,
        head_dim=16,
        num_local_experts=4,
        num_experts_per_tok=2,
        sliding_window=4,
        rope_parameters={**YARN, "truncate": False},
    ),
}
# The weights that `transformers` keeps as [inputs, outputs].
TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight", "gate_up_proj", "experts.down_proj")
PROMPTS = [[7, 8, 9, 30, 2, 41], [11, 12], [20, 4, 33, 6]]
TEXTS = ["The capital of France is", "def fibonacci(n):\n    # 12345 naïve 日本語"]
SENTENCES = ["A man is playing a guitar.", "Très bien!", "the same long story " * 100]


def randomized(model):
    """With no weight left at zero or one, so that each shows in the result."""
    for name, value in model.state_dict().items():
        if value.dim() == 1:
            is_scale = name.endswith(("weight", "running_var"))
            value.uniform_(0.5, 1.5) if is_scale else value.normal_(0, 0.3)
        elif value.is_floating_point():
            value.normal_(0, 0.25)
    return model.eval()


def expect(folder, tensors=None, **facts):
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: value.detach().contiguous().clone() for name, value in (tensors or {}).items()}
    save_file(tensors, folder / "expected.safetensors")
    (folder / "expected.json").write_text(json.dumps(facts))


def gradients(model, loss):
    loss.backward()
    learnt = {name: it.grad for name, it in model.named_parameters() if it.grad is not None}
    return {f"grad.{k}": v.mT if k.endswith(TRANSPOSED) else v for k, v in learnt.items()}


def continued(model, prompt, count=12, **options):
    ids = torch.tensor([prompt])
    rows = model.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **options
    )
    stops = torch.tensor(model.generation_config.eos_token_id)
    # What follows a stop token is padding.
    ended = torch.isin(rows[:, len(prompt) :], stops).int()
    return [row[len(prompt) :][it.cumsum(0) - it == 0].tolist() for row, it in zip(rows, ended)]


def language_model(folder, config):
    model = randomized(hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    model.save_pretrained(folder, max_shard_size="40KB")
    ids = torch.randint(48, (2, 24))
    output = model(ids, labels=ids)
    searches = {
        "greedy": {},
        "penalised": {"repetition_penalty": 1.7},
        "beams": {"num_beams": 3, "num_return_sequences": 2},
        "short beams": {"num_beams": 4, "length_penalty": 0.3, "repetition_penalty": 1.2},
    }
    found = {
        name: [row for prompt in PROMPTS for row in continued(model, prompt, **options)]
        for name, options in searches.items()
    }
    tensors = {"ids": ids, "logits": output.logits, "loss": output.loss}
    expect(folder, tensors | gradients(model, output.loss), prompts=PROMPTS, **found)
    write_gguf(folder / "model.gguf", model)
    return model, ids


def write_gguf(path, model, experts=gguf.GGMLQuantizationType.F32):
    """By the conventions of llama.cpp's converter."""
    config = model.config
    architecture = config.model_type.replace("_", "-")
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if architecture == "gpt2":
        writer.add_feed_forward_length(4 * config.n_embd)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        add_llama_settings(writer, model)
    known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(known[architecture], config.num_hidden_layers)
    for name, value in gguf_tensors(model):
        name = names.get_name(name.removeprefix("transformer."), try_suffixes=(".weight", ".bias"))
        kind = experts if name.endswith("_exps.weight") else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(value.contiguous().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_llama_settings(writer, model):
    config, rope = model.config, model.config.rope_parameters
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if width := getattr(config, "head_dim", None):
        writer.add_key_length(width)
        writer.add_rope_dimension_count(width)
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(torch.arange(0, width, 2) / width)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    if config.model_type == "gpt_oss":
        writer.add_sliding_window(config.sliding_window)
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)


def gguf_tensors(model):
    config = model.config
    for name, value in model.named_parameters():
        value = value.detach().mT if name.endswith(TRANSPOSED) else value.detach()
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = value.unflatten(0, (-1, 2, config.head_dim // 2))
            value = halves.transpose(1, 2).reshape(value.shape)
        if ".experts." in name or name.endswith("sinks"):
            name = name.replace("_bias", ".bias") if name.endswith("_bias") else f"{name}.weight"
        if "gate_up" in name:
            yield name.replace("gate_up", "gate"), value[:, 0::2]
            yield name.replace("gate_up", "up"), value[:, 1::2]
        else:
            yield name, value


def mxfp4(folder, model, ids):
    """gpt-oss as it is published, with four-bit experts."""
    stored = dict(model.state_dict())
    for name, weight in model.state_dict().items():
        if name.endswith(TRANSPOSED):
            count, inputs, outputs = weight.shape
            blocks = torch.randint(256, (count, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(122, 125, blocks.shape[:-1], dtype=torch.uint8)
            weight.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            del stored[name]
            stored |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    expect(folder, {"ids": ids, "logits": model(ids).logits})
    save_file(stored, folder / "model.safetensors")
    config = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    (folder / "config.json").write_text(json.dumps(config))
    write_gguf(folder / "model.gguf", model, gguf.GGMLQuantizationType.MXFP4)


def adapter(folder, model, ids, **options):
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **options)
    adapted = peft.get_peft_model(model, config).eval()
    adapted.save_pretrained(folder)
    adapted.zero_grad()
    output = adapted(ids, labels=ids)
    learnt = {k.replace(".default", ""): v for k, v in gradients(adapted, output.loss).items()}
    expect(folder, {"ids": ids, "logits": output.logits} | learnt)


def bert(folder):
    sizes = {key: value for key, value in SIZES.items() if "token_id" not in key}
    model = randomized(hf.BertModel(hf.BertConfig(**sizes)))
    model.save_pretrained(folder)
    ids, types = torch.randint(48, (2, 9)), torch.randint(2, (2, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [5]])).long()
    output = model(ids, attention_mask=mask, token_type_ids=types)
    states, pooled = output.last_hidden_state, output.pooler_output
    tensors = {"ids": ids, "types": types, "mask": mask, "states": states, "pooled": pooled}
    expect(folder, tensors | gradients(model, states.sin().sum() + pooled.sum()))


def resnet(folder, kind):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [2, 1], "num_labels": 5}
    model = randomized(hf.ResNetForImageClassification(hf.ResNetConfig(**sizes, layer_type=kind)))
    model.save_pretrained(folder)
    images, labels = torch.randn(4, 3, 32, 32), torch.randint(5, (4,))
    tensors = {"images": images, "labels": labels, "logits": model(images).logits}
    model.train()(images, labels=labels).loss.backward()
    # Saved as a model, so that the names are translated as the weights' are.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(parameter.grad)
    model.save_pretrained(folder / "gradients")
    expect(folder, tensors)


@torch.no_grad()
def real_models(root):
    for name in ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]:
        model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        prompts = [tokenizer.encode(text) for text in TEXTS]
        facts = {"texts": TEXTS}
        if tokenizer.chat_template:
            facts["question"] = "What is 2 + 2?"
            turns = [{"role": "user", "content": facts["question"]}]
            prompts.append(
                tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids
            )
        greedy = [continued(model, prompt, 32)[0] for prompt in prompts]
        decoded = tokenizer.batch_decode(greedy, skip_special_tokens=True)
        expect(root / name, prompts=prompts, greedy=greedy, decoded=decoded, **facts)

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt")
    states = hf.AutoModel.from_pretrained(name)(**batch).last_hidden_state
    sums = (states * batch.attention_mask[..., None]).sum(1)
    expect(root / name, {"embeddings": torch.nn.functional.normalize(sums)}, sentences=SENTENCES)

    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    photo = torch.nn.functional.interpolate(torch.rand(1, 3, 9, 12), (300, 401), mode="bilinear")[0]
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    prepared = prepare(photo)[None]
    expect(root / name, {"photo": photo, "prepared": prepared, "logits": model(prepared)})

    # A picture for the example, and the first word of what timm sees in it.
    squares = torch.arange(320) // 40
    checks = ((squares[:, None] + squares) % 2).float().expand(3, -1, -1)
    torchvision.utils.save_image(checks, root / name / "checks.png")
    seen = model(prepare(checks)[None]).argmax().item()
    label = timm.data.ImageNetInfo().index_to_description(seen)
    (root / name / "label.txt").write_text(label.split(",")[0])


def write(root):
    torch.manual_seed(0)
    made = {name: language_model(root / name, config) for name, config in LANGUAGE_MODELS.items()}
    mxfp4(root / "gpt-oss-mxfp4", *made["gpt-oss"])
    model = made["qwen3"][0]
    for name, saved in {
        "state-dict": model.state_dict(),
        "whole-module": torch.nn.Linear(2, 2),
    }.items():
        model.config.save_pretrained(root / name)
        torch.save(saved, root / name / "pytorch_model.bin")
    adapter(root / "gpt2/adapter", *made["gpt2"], target_modules=["c_attn"], fan_in_fan_out=True)
    adapter(root / "llama/adapter", *made["llama"], target_modules="all-linear", use_rslora=True)
    bert(root / "bert")
    for kind in ["basic", "bottleneck"]:
        resnet(root / f"resnet-{kind}", kind)
    real_models(root)


def read(root):
    for folder in sorted(root.iterdir()):
        expected = load_file(folder / "expected.safetensors")
        model, report = hf.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        adapted = peft.PeftModel.from_pretrained(model, folder / "adapter")
        torch.testing.assert_close(
            adapted(expected["ids"]).logits, expected["logits"], rtol=0, atol=1e-4
        )


if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.set_num_threads(1)
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
