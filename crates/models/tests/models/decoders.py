"""What `transformers` computes with the models that generate, for `decoders.rs` to compare with.

`write FOLDER SPEECH` makes small random models, and runs real ones, Whisper on the WAV files under
SPEECH. `small FOLDER` makes only the small ones. `read FOLDER` checks what Rushlight saved there.
"""

import copy
import dataclasses
import json
import sys
import tempfile
import warnings
import wave
from pathlib import Path

import numpy as np
import peft
import tokenizers
import torch
import transformers as hf
from peers import PROMPTS, SIZES, STOPS, expect, randomized
from safetensors.torch import load_file
from transformers.utils.chat_template_utils import render_jinja_template

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}
STACKS = {
    "vocab_size": 48,
    "d_model": 32,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 40,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 2,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": STOPS,
    "decoder_start_token_id": 2,
}
T5 = {
    "model_type": "t5",
    "vocab_size": 48,
    "d_model": 32,
    "d_kv": 6,
    "d_ff": 40,
    "num_layers": 2,
    "num_heads": 4,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 16,
    "decoder_start_token_id": 0,
    "eos_token_id": STOPS,
}
LONGROPE = {"type": "longrope", "short_factor": [1, 1.2, 1.5], "long_factor": [1.5, 3, 7]}
# Each is the whole of its `config.json`, so every other key is at its default.
MODELS = {
    "gpt2": {"n_embd": 24, "n_layer": 2, "vocab_size": 48, "n_positions": 64},
    "llama": SIZES,
    "mistral": SIZES | {"sliding_window": 4},
    "gemma3_text": SIZES | {"head_dim": 16, "sliding_window": 4, "sliding_window_pattern": 2},
    "phi3": SIZES | {"pad_token_id": 3},
    "phi3-long": SIZES
    | {
        "pad_token_id": 3,
        "partial_rotary_factor": 0.75,
        "original_max_position_embeddings": 10,
        "rope_scaling": LONGROPE,
    },
    "qwen2": SIZES | {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": SIZES | {"head_dim": 16},
    "qwen3_moe": SIZES
    | EXPERTS
    | {"moe_intermediate_size": 16, "mlp_only_layers": [0], "output_router_logits": True},
    "gpt_oss": SIZES | EXPERTS | {"head_dim": 16, "sliding_window": 4},
    "t5": T5,
    "t5-flan": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "bart": STACKS | {"max_position_embeddings": 64},
    "whisper": STACKS | {"num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 64},
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
# Other values for the keys whose type does not suggest any.
VALUES = {
    "hidden_act": ["gelu", "swish"],
    "hidden_activation": ["relu"],
    "activation_function": ["relu"],
    "feed_forward_proj": ["gelu", "gated-silu"],
    "dense_act_fn": ["silu"],
    "scale_decoder_outputs": [False],
    "is_causal": [False],
    "layer_types": [["full_attention", "sliding_attention"]],
    "sliding_window": [None, 7],
    "sliding_window_pattern": [1],
    "max_window_layers": [0],
    "rms_norm_eps": [0.5],
    "layer_norm_epsilon": [0.5],
    "swiglu_limit": [0.5, float("inf")],
    "router_aux_loss_coef": [0.5],
    "final_logit_softcapping": [2.0],
    "attn_logit_softcapping": [2.0],
    "pad_token_id": [7],
    "rope_theta": [50],
    "rope_local_base_freq": [50],
    "original_max_position_embeddings": [32],
    "rope_parameters": [{"rope_type": "linear", "factor": 3, "rope_theta": 70.0}],
    "rope_scaling": [
        YARN | {"mscale": 0.707, "mscale_all_dim": 0, "beta_fast": 0},
        YARN | {"mscale": 0.707, "mscale_all_dim": 1.5, "truncate": False},
        {"type": "linear", "factor": 2.0},
        {"type": "dynamic", "factor": 2.0},
    ],
}
PAIRS = [
    {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}, "rope_scaling": YARN},
    {"rope_scaling": YARN, "original_max_position_embeddings": 8},
]
BEAMS = {"num_beams": 3}
GENERATION = [
    {},
    {"max_new_tokens": 5},
    {"max_new_tokens": None, "max_length": 9},
    {"min_new_tokens": 10},
    {"min_length": 11},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2, **BEAMS},
    {"repetition_penalty": 1.5},
    {"suppress_tokens": list(range(0, 48, 2))},
    {"begin_suppress_tokens": list(range(1, 47)), "forced_bos_token_id": 9},
    {"bad_words_ids": [[a, b] for a in range(48) for b in range(a % 3, 48, 3)] + [[5]]},
    {"sequence_bias": [[[9], 4.0], [[9, 9], -30.0], [[9, 10], 30.0]]},
    {"forced_eos_token_id": 5, "min_new_tokens": 20},
    {"forced_bos_token_id": 9, "forced_eos_token_id": 5, "num_return_sequences": 2, **BEAMS},
    {"eos_token_id": None, **BEAMS},
    {"eos_token_id": list(range(0, 48, 5)), "num_return_sequences": 3, **BEAMS},
    {"eos_token_id": list(range(0, 48, 5)), "early_stopping": True, "length_penalty": 2, **BEAMS},
    {"eos_token_id": list(range(0, 48, 5)), "early_stopping": "never", **BEAMS},
    {"eos_token_id": list(range(0, 48, 5)), "length_penalty": -0.5, **BEAMS},
    {"renormalize_logits": True, "repetition_penalty": 3.0, **BEAMS},
    {"do_sample": True, "min_p": 1.0},
    {"do_sample": True, "top_k": 1},
    {"sequence_bias": [[[9], 40.0], [[9], -40.0]]},
    {"encoder_no_repeat_ngram_size": 2, "encoder_repetition_penalty": 9.0},
    {"top_k": -1, "temperature": 9.0, "use_cache": False, "penalty_alpha": 0.0},
]
# Another value for each key of `GenerationConfig`, besides those above.
GENERATION_KEYS = {
    "assistant_confidence_threshold": 0.9,
    "assistant_early_exit": 1,
    "assistant_ensemble_weight": 0.5,
    "assistant_lookbehind": 2,
    "bos_token_id": 4,
    "cache_config": {},
    "cache_implementation": "static",
    "compile_config": None,
    "constraints": [[4]],
    "continuous_batching_config": None,
    "decoder_start_token_id": 4,
    "disable_compile": True,
    "diversity_penalty": 0.5,
    "dola_layers": "high",
    "encoder_no_repeat_ngram_size": 1,
    "encoder_repetition_penalty": 3.0,
    "epsilon_cutoff": 0.5,
    "eta_cutoff": 0.5,
    "exponential_decay_length_penalty": [2, 1.6],
    "force_words_ids": [[4]],
    "guidance_scale": 3.0,
    "is_assistant": True,
    "low_memory": True,
    "max_cache_len": 40,
    "max_matching_ngram_size": 3,
    "max_time": 0,
    "num_assistant_tokens": 3,
    "num_assistant_tokens_schedule": "heuristic",
    "num_beam_groups": 3,
    "output_attentions": True,
    "output_hidden_states": True,
    "output_logits": True,
    "output_scores": True,
    "pad_token_id": 8,
    "penalty_alpha": 0.6,
    "prefill_chunk_size": 2,
    "prompt_lookup_num_tokens": 3,
    "remove_invalid_values": True,
    "return_dict_in_generate": True,
    "speculation_type": "dflash",
    "stop_strings": ["a"],
    "target_lookbehind": 2,
    "token_healing": True,
    "top_h": 0.3,
    "top_p": 0.3,
    "transformers_version": "4.30.0",
    "typical_p": 0.3,
    "use_mtp": True,
    "watermarking_config": {"bias": 9.0},
}
# As a model's own settings, on distilgpt2.
DISTILGPT2 = [
    BEAMS,
    {"no_repeat_ngram_size": 1},
    {"stop_strings": ["the t", "xyz"]},
    {"stop_strings": "at is", **BEAMS},
]
# A Whisper that hears a second at a time. Its text is tokens 0 to 19, and its times are from 35.
SPEECH = {
    "eos_token_id": 20,
    "pad_token_id": 20,
    "decoder_start_token_id": 21,
    "lang_to_id": {"<|en|>": 22, "<|de|>": 23},
    "task_to_id": {"translate": 24, "transcribe": 25},
    "is_multilingual": True,
    "suppress_tokens": list(range(21, 34)),
    "no_timestamps_token_id": 34,
    "max_length": 12,
}
RECALLS = {"condition_on_prev_tokens": True}
SPEECH_CHANGES = [
    {},
    BEAMS,
    RECALLS,
    RECALLS | BEAMS | {"prev_sot_token_id": 26},
    RECALLS | {"prompt": "3 4 5", "prev_sot_token_id": 32},
    {"prompt": "3 4 5"},
    {"language": "german"},
    {"language": "<|en|>", "task": "translate"},
    {"task": "translate"},
    {"forced_decoder_ids": [[1, None], [2, 24]]},
    {"forced_decoder_ids": [[1, 22], [2, 25], [3, 34]]},
    {"return_timestamps": True},
    {"max_initial_timestamp_index": 1},
    {"max_new_tokens": 7},
    {"begin_suppress_tokens": [*range(15), *range(35, 42)]},
    {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3},
    {"do_sample": True, "temperature": 5.0, "compression_ratio_threshold": 0.1},
    {"encoder_no_repeat_ngram_size": 1, "alignment_heads": [[0, 0]]},
]
FILTERS = [
    {},
    {"top_k": 0, "temperature": 3.0},
    {"top_k": 9, "top_p": 0.8, "temperature": 0.7},
    {"min_p": 0.3, "temperature": 1.5},
    {"typical_p": 0.4},
    {"epsilon_cutoff": 0.03},
    {"eta_cutoff": 0.1},
    {"top_h": 0.6, "temperature": 1.5},
    {"top_h": 0.9, "top_k": 7, "top_p": 0.9},
]
MESSAGES = [
    {"role": "user", "content": "<é> & 'a'\n😀"},
    {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"z": 1e-05, "a": [True]}}]},
    {"content": None, "role": "assistant", "reasoning": "hm"},
]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {}, "n": [1.0, None, 1e16]}}]
TEMPLATES = [
    '{{ "<1>" | tojson }} {{ messages | tojson }} {{ messages[0] }} {{ messages[2] }}',
    "{{ messages | tojson(ensure_ascii=False) }} {{ messages | tojson(ensure_ascii=True) }}",
    "{{ tools | tojson(indent=4) }} {{ tools | tojson(separators=(',', ':'), sort_keys=True) }}",
    "{%generation%}a{%endgeneration%}\n {%- generation -%} b {%+ endgeneration %}{% raw %}{% generation %}{% endraw %}",
    "{{ '%s!' % 'a' }} {{ '%s-%03d' % ('a', 7) ~ 'b' }} {{ '%s' % messages[0].role | upper + 'c' }}",
    "{{ '%(a)s' % {'a': 1} }} {{ '%s' % ('%d' % -1) if 7 % 2 }} {{ '%s' % [1, 'a'] }} {{ '100%' }}",
    "{% set f = '%s-%s' %}{{ f % (1, 2) }} {{ ('%' ~ 'd') % 3 }} {{ {'a': '%d'}.a | trim % 4 }}",
    "{{ -7 % 3 }} {{ 9 - 2 * 7 % 4 }} {{ 17 % 9 % 5 }} {{ 7.5 % -2 }} {{ [5 % 3, not 4 % 2] }}",
    "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}a{% elif -loop.index % 3 %}b{% endif %}{% endfor %}",
    "{{ 'off' if enable_thinking is false }} {{ documents }} {{ 1e-5 }} {{ 2.0 }} {{ 3 / 2 }}",
    "{% for k, v in messages[1].tool_calls[0].arguments.items() %}\r\n{{ k }}={{ v }}\r\n{% endfor %}\n",
    "{{ 'a' is sequence }} {{ 'a.b.c'.rsplit('.', 1) }} {{ 'a.b'.partition('.')[2] }}",
    "{{ 'ab'.removeprefix('a') }} {{ '{}!'.format(1) }}",
]


def build(settings):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(settings))
        config = hf.AutoConfig.from_pretrained(folder)
    kinds = {"whisper": hf.AutoModelForSpeechSeq2Seq}
    kinds |= dict.fromkeys(["t5", "bart"], hf.AutoModelForSeq2SeqLM)
    kind = kinds.get(settings["model_type"], hf.AutoModelForCausalLM)
    return kind.from_config(config, attn_implementation="eager").eval()


def example(model):
    """The arguments of a pass, under their names in `expected.safetensors`."""
    ids = torch.randint(48, (2, 24))
    if not model.config.is_encoder_decoder:
        return {"input_ids": ids, "labels": ids}
    labels = torch.randint(48, (2, 20))
    labels[1, 15:] = -100
    if model.config.model_type == "whisper":
        return {"input_features": torch.randn(2, 8, 24), "labels": labels}
    mask = (torch.arange(24) < torch.tensor([[24], [13]])).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def changes(config):
    """Each key that the reference knows, at other values."""
    values = dict(VALUES)
    for key in [field.name for field in dataclasses.fields(config)] + list(config.attribute_map):
        now = getattr(config, key, None)
        if isinstance(now, bool):
            values.setdefault(key, [not now])
        elif isinstance(now, int | float):
            values.setdefault(key, [now * 2 or 0.5 * isinstance(now, float) or 1])
    # To the others, it says which weights there are.
    if config.model_type != "t5":
        del values["tie_word_embeddings"]
    del values["return_dict"], values["is_encoder_decoder"]
    if not hasattr(config, "rope_parameters"):
        return [{key: one} for key in values for one in values[key] if "rope" not in key]
    return [{key: one} for key in values for one in values[key]] + PAIRS


@torch.no_grad()
def sweep(settings, model, inputs):
    done, tensors = [], {}
    for change in changes(model.config):
        try:
            changed = build(copy.deepcopy(settings | change))
            changed.load_state_dict(model.state_dict())
            output = changed(**inputs, use_cache=False)
        except Exception:  # noqa: BLE001, S112 (the reference refuses it, in one of many ways)
            continue
        tensors |= {f"{len(done)}.logits": output.logits, f"{len(done)}.loss": output.loss}
        done.append(json.dumps(change))
    return done, tensors


def written(model, source, settings):
    """Each completion, up to its stop token."""
    config = hf.GenerationConfig(**settings)
    model.generation_config = config
    ids = torch.tensor([source])
    rows = model.generate(ids, attention_mask=torch.ones_like(ids))
    rows = getattr(rows, "sequences", rows)
    rows = rows[:, 1 if model.config.is_encoder_decoder else len(source) :]
    ended = torch.isin(rows, torch.tensor(config.eos_token_id or [])).int()
    return [row[ends.cumsum(0) - ends == 0].tolist() for row, ends in zip(rows, ended)]


def each_generation_key(model, usual, prompts):
    """What is written with each key changed in turn, or None if the reference fails."""
    tried = set(GENERATION_KEYS).union(*GENERATION)
    missing = [key for key in vars(hf.GenerationConfig()) if key not in tried and key[0] != "_"]
    assert not missing, missing
    for key, value in GENERATION_KEYS.items():
        for search in [usual | {key: value}, usual | BEAMS | {key: value}]:
            try:
                rows = [written(model, prompt, copy.deepcopy(search)) for prompt in prompts]
            except Exception:  # noqa: BLE001 (it refuses in one of many ways)
                rows = None
            yield [key, search, rows]


def small_model(folder, name):
    settings = {"model_type": name.split("-")[0]} | MODELS[name]
    model = build(copy.deepcopy(settings))
    if name == "t5-flan":
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    randomized(model).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(settings))
    inputs = example(model)
    output = model(**inputs, output_hidden_states=True, output_attentions=True, use_cache=False)
    output.loss.backward()
    tensors = inputs | {"logits": output.logits, "loss": output.loss}
    for key, value in output.items():
        if key.endswith(("hidden_states", "attentions")) and value:
            tensors[key.removeprefix("decoder_")] = torch.stack(value)
    is_transposed = {"gpt2": (".c_", ".weight"), "gpt_oss": (".experts.", "_proj")}
    part, ending = is_transposed.get(name, ("?", "?"))
    for key, value in model.named_parameters():
        if value.requires_grad:
            swapped = part in key and key.endswith(ending)
            tensors[f"grad.{key}"] = value.grad.mT if swapped else value.grad

    facts = {"changes": [], "searches": [], "prompts": PROMPTS[:2]}
    if name != "t5-flan":
        facts["changes"], changed = sweep(settings, model, inputs)
        tensors |= changed
    usual = {"max_new_tokens": 12, "eos_token_id": STOPS, "decoder_start_token_id": 2}
    searches = GENERATION if name in ["gpt2", "bart"] else [{}, BEAMS]
    for search in [] if name == "whisper" else [usual | one for one in searches]:
        rows = [written(model, prompt, search) for prompt in facts["prompts"]]
        facts["searches"].append([search, rows])
    if name in ["llama", "bart"]:
        facts["keys"] = list(each_generation_key(model, usual, facts["prompts"]))
    expect(folder, tensors, **facts)
    return model


@torch.no_grad()
def small_transcriber(folder):
    torch.manual_seed(0)
    ids = {key: SPEECH[key] for key in ["eos_token_id", "pad_token_id", "decoder_start_token_id"]}
    model = randomized(build({"model_type": "whisper"} | MODELS["whisper"] | ids))
    model.save_pretrained(folder)
    sizes = {"feature_size": 8, "hop_length": 700, "n_fft": 128, "chunk_length": 1}
    extractor = hf.WhisperFeatureExtractor(sampling_rate=24 * 700, **sizes)
    extractor.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(48)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save(str(folder / "tokenizer.json"))
    sounds = {
        name: torch.randn(size) * torch.rand(size // 1000).pow(4).repeat_interleave(1000)
        for name, size in {"short": 11_000, "long": 70_000}.items()
    }
    runs = []
    for name, samples in sounds.items():
        whole = {"truncation": False, "padding": "longest"} if name == "long" else {}
        heard = extractor(samples.numpy(), sampling_rate=24 * 700, return_tensors="pt", **whole)
        for change in SPEECH_CHANGES:
            settings = SPEECH | change
            model.generation_config = hf.GenerationConfig(**copy.deepcopy(settings))
            given = {"prompt_ids": torch.tensor([32, 3, 4, 5])} if "prompt" in change else {}
            found = model.generate(heard.input_features, return_segments=True, **given)
            parts = [part["tokens"] for part in found["segments"][0]]
            texts = [part[part < 20].tolist() for part in parts]
            runs.append([name, settings, [text for text in texts if text]])
    expect(folder, sounds, runs=runs)


def filtered(model, settings, logits):
    config = hf.GenerationConfig(do_sample=True, **settings)
    config.update(**config._get_default_generation_params(), defaults_only=True)
    steps = model._get_logits_processor(config, input_ids_seq_length=1)
    return steps(torch.tensor([[0]]), logits[None]).softmax(1)[0].tolist()


def small_models(root):
    torch.manual_seed(0)
    models = {name: small_model(root / "decoders" / name, name) for name in MODELS}
    logits = torch.randn(60)
    small_transcriber(root / "decoders/transcriber")
    filters = [[one, filtered(models["gpt2"], one, logits)] for one in FILTERS]
    extras = {"tools": TOOLS, "enable_thinking": False}
    texts = [render_jinja_template([MESSAGES], chat_template=one, **extras) for one in TEMPLATES]
    expect(
        root / "decoders",
        {"logits": logits},
        filters=filters,
        messages=[json.dumps(message) for message in MESSAGES],
        tools=json.dumps(TOOLS),
        templates=[[one, text[0][0]] for one, text in zip(TEMPLATES, texts)],
    )


def distilgpt2(root):
    name = "distilbert/distilgpt2"
    model = hf.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompt, runs = tokenizer("The best way to", return_tensors="pt"), []
    for search in DISTILGPT2:
        settings = {"max_new_tokens": 8, "eos_token_id": tokenizer.eos_token_id} | search
        model.generation_config = hf.GenerationConfig(**settings)
        runs.append([settings, tokenizer.decode(model.generate(**prompt, tokenizer=tokenizer)[0])])
    files = Path(hf.utils.cached_file(name, "config.json")).parent
    expect(root / name, runs=runs, files=str(files))


def flan_t5(root):
    name = "google/flan-t5-small"
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    texts = ["translate English to German: How old are you?", "Why is the sky blue? " * 30]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    rows = {n: model.generate(**batch, max_new_tokens=12, num_beams=n) for n in [1, 3]}
    logits = model(**batch, decoder_input_ids=rows[1][:, :4]).logits
    answers = {n: tokenizer.batch_decode(rows[n], skip_special_tokens=True) for n in rows}
    tensors = {**batch, "decoder_ids": rows[1][:, :4], "logits": logits}
    expect(root / name, tensors, texts=texts, answers=answers)


def whisper(root, speech):
    name = "openai/whisper-tiny"
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor = hf.AutoProcessor.from_pretrained(name)
    clips = []
    for path in sorted(speech.rglob("*.wav")):
        with wave.open(str(path)) as file:
            clips.append(file.readframes(file.getnframes()))
    (root / name).mkdir(parents=True, exist_ok=True)
    tensors, runs = {}, []
    for sound, data, searches in [
        ("short", clips[-1], [{}, {"num_beams": 3, "language": "german"}]),
        ("long", b"".join(clips), [{"return_timestamps": True}]),
    ]:
        with wave.open(str(root / name / f"{sound}.wav"), "wb") as file:
            file.setparams((1, 2, 16000, 0, "NONE", ""))
            file.writeframes(data)
        samples = np.frombuffer(data, np.int16) / 32768
        whole = {"truncation": False, "padding": "longest"} if sound == "long" else {}
        features = processor(samples, sampling_rate=16000, return_tensors="pt", **whole)
        tensors[sound] = features.input_features[0]
        for search in searches:
            found = model.generate(features.input_features, return_segments=True, **search)
            text = processor.decode(found["sequences"][0], skip_special_tokens=True).strip()
            starts = [float(segment["start"]) for segment in found["segments"][0]]
            runs.append({"sound": sound, "text": text, "starts": starts} | search)
    ids = torch.tensor([[50258, 50259, 50359, 50363, 634]])
    logits = model(tensors["short"][None], decoder_input_ids=ids).logits
    expect(root / name, tensors | {"decoder_ids": ids, "logits": logits}, runs=runs)


def write(root, speech):
    small_models(root)
    with torch.no_grad():
        distilgpt2(root)
        flan_t5(root)
        whisper(root, speech)


def read(root):
    for folder in sorted(root.iterdir()):
        inputs = load_file(folder / "expected.safetensors")
        loss = inputs.pop("loss")
        (architecture,) = json.loads((folder / "config.json").read_text())["architectures"]
        model, report = getattr(hf, architecture).from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), report
        adapted = peft.PeftModel.from_pretrained(model, folder / "adapter")
        torch.testing.assert_close(adapted(**inputs).loss, loss, rtol=1e-4, atol=0, msg=folder.name)


if __name__ == "__main__":
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    {"write": write, "small": small_models, "read": read}[sys.argv[1]](*map(Path, sys.argv[2:]))
