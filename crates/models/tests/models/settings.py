"""The files around a model, with each key changed in turn: those of tokenizers, sentence encoders,
image processors, timm and PEFT."""

import dataclasses
import inspect
import json
import shutil

import peft
import timm
import tokenizers
import torch
import transformers as hf
from peers import SIZES, expect, randomized
from PIL import Image
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from sweep import each, spelt, sweep

TEXTS = [
    "The Café isn't OPEN , naïve 日本語!",
    "<think> a  story\nof <mask> [MASK] </s> <|endoftext|>",
    "the same long story " * 8,
]
CORPUS = ["The cafe is not open, the same long story of a cat. Café naïve OPEN 日本語 isn't!"] * 3
TOKENIZERS = "Bert DistilBert MPNet Roberta XLMRoberta T5 GPT2 Qwen2 CLIP Llama Gemma"
THINK = {"content": "<think>", "special": False, "normalized": False}
TOKENIZER_VALUES = {
    **{
        f"{role}_token": ["<think>"]
        for role in ["bos", "eos", "unk", "sep", "pad", "cls", "mask", "image"]
    },
    "add_bos_token": [True, False],
    "add_eos_token": [True],
    "add_prefix_space": [True, False],
    "added_tokens_decoder": [{"999": THINK}],
    "additional_special_tokens": [["<think>"]],
    "clean_up_tokenization_spaces": [True],
    "do_basic_tokenize": [False],
    "do_lower_case": [True, False],
    "extra_special_tokens": [["<think>"], {"thought_token": "<think>"}],
    "legacy": [True],
    "model_input_names": [["input_ids", "attention_mask"]],
    "model_max_length": [12],
    "never_split": [["OPEN"]],
    "padding_side": ["left", "right"],
    "split_special_tokens": [True],
    "strip_accents": [True, False],
    "tokenize_chinese_chars": [False],
    "tokenizer_class": ["PreTrainedTokenizerFast"],
    "trim_offsets": [False],
    "truncation_side": ["left"],
    "use_default_system_prompt": [True],
}
# The arguments that change no token of a saved tokenizer.
IDLE = "self args kwargs vocab merges errors extra_ids _spm_precompiled_charsmap"
PROMPTS = {"prompts": {"query": "a cat: "}, "default_prompt_name": "query"}
POOLS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
SENTENCE_CHANGES = {
    "modules.json": [None],
    "config_sentence_transformers.json": [
        {},
        PROMPTS,
        *each({"prompts": [PROMPTS["prompts"]], "truncate_dim": [5, 99]}),
        {"similarity_fn_name": "dot"},
    ],
    "sentence_bert_config.json": each({"max_seq_length": [7], "do_lower_case": [True]}),
    "tokenizer_config.json": each(
        {"model_max_length": [9], "do_lower_case": [True], "truncation_side": ["left"]}
    ),
    "1_Pooling/config.json": each({"pooling_mode": POOLS, "include_prompt": [False]}),
    "2_Dense/config.json": each(
        {"activation_function": ["torch.nn.modules.linear.Identity"], "use_residual": [True]}
    ),
}
PROCESSOR_VALUES = {
    "crop_pct": [0.7],
    "crop_size": [17, [9, 30], {"height": 41, "width": 12}],
    "data_format": ["channels_first"],
    "default_to_square": [True, False],
    "device": ["cpu"],
    "disable_grouping": [True],
    "do_center_crop": [True, False],
    "do_convert_rgb": [True, False],
    "do_normalize": [False, None],
    "do_pad": [True],
    "do_rescale": [False],
    "do_resize": [False],
    "image_mean": [0.2, [0.1, 0.2, 0.3]],
    "image_seq_length": [5],
    "image_std": [[0.3, 0.2, 0.1]],
    "input_data_format": ["channels_last"],
    "pad_size": [{"height": 64, "width": 64}],
    "resample": [0, 1, 2, 3],
    "rescale_factor": [0.01],
    "return_tensors": ["np"],
    "size": [
        29,
        [14, 70],
        {"height": 128, "width": 128},
        {"shortest_edge": 31},
        {"max_height": 25, "max_width": 25},
        {"shortest_edge": 20, "longest_edge": 25},
    ],
    "use_square_size": [True],
}
TIMM_VALUES = {
    "model_args.global_pool": ["max", "avgmax"],
    "model_args.output_stride": [8, 16],
    "model_args.act_layer": ["gelu"],
    "model_args.drop_rate": [0.5],
    "model_args.drop_path_rate": [0.5],
    "model_args.num_classes": [0],
    "model_args.zero_init_last": [False],
    "pretrained_cfg.crop_mode": ["squash", "border"],
    "pretrained_cfg.crop_pct": [1.0, 1.15],
    "pretrained_cfg.input_size": [[3, 32, 64]],
    "pretrained_cfg.interpolation": ["bilinear"],
    "pretrained_cfg.mean": [[0.1, 0.2, 0.3]],
    "pretrained_cfg.std": [[0.3, 0.2, 0.1]],
    "pretrained_cfg.test_input_size": [[3, 64, 64]],
}
ADAPTERS = {
    "plain": {"target_modules": ["q_proj", "down_proj"]},
    "ends": {"target_modules": ["embed_tokens", "lm_head", "v_proj"]},
    "whole": {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "input_layernorm"]},
    "biases": {"target_modules": ["q_proj"], "bias": "all"},
    "ranks": {"target_modules": r".*\.[qv]_proj", "rank_pattern": {"1.self_attn.v_proj": 5}},
}
ADAPTER_VALUES = {
    "alora_invocation_tokens": [[3]],
    "alpha_pattern": [{"q_proj": 11}, {r"^model\.layers\.1\..*": 2}],
    "bias": ["all"],
    "exclude_modules": [["q_proj"], r".*\.0\..*"],
    "init_lora_weights": ["gaussian", "pissa", "olora"],
    "layer_replication": [[[0, 2], [0, 1]]],
    "layers_to_transform": [[1], 0],
    "lora_dropout": [0.5],
    "target_modules": [["q_proj"], r".*\.1\..*(q|down)_proj", "all-linear"],
    "task_type": [None],
    "trainable_token_indices": [[3]],
}


def photo(height, width):
    """Smooth in places and sharp in others."""
    coarse = torch.rand(1, 3, height // 6, width // 6) * 1.6 - 0.3
    smooth = torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")[0]
    return ((smooth + 0.1 * torch.randn(3, height, width)).clamp(0, 1) * 255).byte()


def as_pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def tokenized(folder):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    decoded = [tokenizer.decode(tokenizer.encode(text)) for text in TEXTS]
    roles = [getattr(tokenizer, f"{role}_token") or "" for role in ["bos", "eos", "pad"]]
    found = {"decoded": spelt("|".join(decoded)), "roles": spelt("|".join(roles))}
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    options = {"padding": True, "truncation": True, "return_offsets_mapping": True}
    for name, texts in {"one": [TEXTS], "two": [TEXTS, TEXTS[::-1]]}.items():
        batch = tokenizer(*texts, **options, return_tensors="pt")
        found |= {f"{name}.{key}": value for key, value in batch.items()}
    return found


def trained(name):
    """A small vocabulary of the kind that this class has."""
    empty = getattr(hf, f"{name}Tokenizer")()
    if name in ["Llama", "Gemma"]:
        model = tokenizers.SentencePieceBPETokenizer()
        specials = [*empty.all_special_tokens, *(f"<0x{byte:02X}>" for byte in range(256))]
        model.train_from_iterator(CORPUS, 330, special_tokens=specials, show_progress=False)
        parts = json.loads(model.to_str())["model"]
        return type(empty)(vocab=parts["vocab"], merges=list(map(tuple, parts["merges"])))
    return empty.train_new_from_iterator(CORPUS, 400, show_progress=False)


def tokenizer_cases(root):
    made = {}
    for name in TOKENIZERS.split():
        tokenizer = made[name] = trained(name)
        tokenizer.model_max_length = 30
        tokenizer.save_pretrained(root / name)
        own = (
            inspect.signature(type(tokenizer).__init__).parameters.keys() - TOKENIZER_VALUES.keys()
        )
        assert own <= set(IDLE.split()), (name, own)
        changes = {
            "tokenizer_config.json": [{}, *each(TOKENIZER_VALUES)],
            "special_tokens_map.json": [{"eos_token": "<think>"}, {"pad_token": THINK}],
            "added_tokens.json": [{"<think>": len(tokenizer)}],
        }
        tensors, done = sweep(root / name, tokenized, changes)
        expect(root / name, tensors, changes=done, texts=TEXTS)
    # With only the lists of words, and nothing to name the class but the model's type.
    for name, model_type in {"Bert": "bert", "GPT2": "gpt2", "Roberta": "roberta"}.items():
        folder = root / f"{name}-lists"
        folder.mkdir()
        made[name].backend_tokenizer.model.save(str(folder))
        (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
        some = {key: TOKENIZER_VALUES[key] for key in ["do_lower_case", "add_bos_token"]}
        tensors, done = sweep(folder, tokenized, {"tokenizer_config.json": [{}, *each(some)]})
        expect(folder, tensors, changes=done, texts=TEXTS)
    return made["Bert"]


def embedded(folder):
    model = SentenceTransformer(str(folder), device="cpu")
    return {"embeddings": model.encode(TEXTS, convert_to_tensor=True)}


def sentence_cases(root, tokenizer):
    sizes = {key: value for key, value in SIZES.items() if "token_id" not in key}
    sizes["vocab_size"] = len(tokenizer)
    randomized(hf.BertModel(hf.BertConfig(**sizes))).save_pretrained(root / "plain")
    tokenizer.save_pretrained(root / "plain")
    path = root / "plain/tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"do_lower_case": False}))
    steps = [modules.Pooling(32), modules.Dense(32, 32), modules.Normalize()]
    model = SentenceTransformer(modules=[modules.Transformer(str(root / "plain")), *steps])
    model.save(str(root / "sentences"), create_model_card=False)
    tensors, done = sweep(root / "sentences", embedded, SENTENCE_CHANGES)
    expect(root / "sentences", tensors, changes=done, texts=TEXTS)

    model = SentenceTransformer(modules=[model[0], modules.Pooling(32)], **PROMPTS)
    model.save(str(root / "prompted"), create_model_card=False)
    some = [{"include_prompt": False, "pooling_mode": mode} for mode in [*POOLS, POOLS[:2]]]
    tensors, done = sweep(root / "prompted", embedded, {"1_Pooling/config.json": [{}, *some]})
    expect(root / "prompted", tensors, changes=done, texts=TEXTS)


def processor_cases(root):
    image = photo(45, 68)

    def prepared(folder):
        processor = hf.AutoImageProcessor.from_pretrained(folder)
        return {"pixels": processor(as_pillow(image), return_tensors="pt").pixel_values[0].float()}

    for name in ["ViT", "Bit", "CLIP", "ConvNext"]:
        known = getattr(hf, f"{name}ImageProcessor").valid_kwargs.__annotations__
        assert known.keys() <= PROCESSOR_VALUES.keys(), known
        folder = root / f"{name}-processor"
        folder.mkdir()
        given = {"image_processor_type": f"{name}ImageProcessor", "size": 24, "crop_size": 20}
        (folder / "preprocessor_config.json").write_text(json.dumps(given))
        changes = {
            "preprocessor_config.json": [{}, *each(PROCESSOR_VALUES)],
            "processor_config.json": [
                {"image_processor": {"image_processor_type": given["image_processor_type"]}}
            ],
        }
        tensors, done = sweep(folder, prepared, changes)
        expect(folder, tensors | {"image": image}, changes=done)


def timm_cases(root):
    image = photo(45, 68)
    folder = root / "timm"
    folder.mkdir()
    model = timm.create_model("resnet18", num_classes=5, zero_init_last=False)
    save_file(model.state_dict(), folder / "model.safetensors")
    given = {"input_size": [3, 40, 40], "num_classes": 5, "classifier": "fc", "first_conv": "conv1"}
    config = {"architecture": "resnet18", "num_classes": 5, "pretrained_cfg": given}
    (folder / "config.json").write_text(json.dumps(config))

    def scored(folder):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        pixels = prepare(as_pillow(image))[None]
        return {"pixels": pixels, "logits": model(pixels)}

    tensors, done = sweep(folder, scored, {"config.json": [{}, *each(TIMM_VALUES)]})
    expect(folder, tensors | {"image": image}, changes=done)


def adapter_cases(root):
    config = hf.LlamaConfig(**SIZES, attention_bias=True, tie_word_embeddings=True, pad_token_id=3)
    weights = randomized(hf.LlamaForCausalLM(config)).state_dict()
    ids = torch.randint(48, (2, 9))

    def base():
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**config.to_dict()))
        model.load_state_dict(weights)
        return model

    def adapted(folder):
        return {"logits": peft.PeftModel.from_pretrained(base(), folder)(ids).logits}

    base().save_pretrained(root / "base")
    for name, options in ADAPTERS.items():
        folder = root / f"adapter-{name}"
        lora = peft.LoraConfig(r=3, lora_alpha=5, task_type="CAUSAL_LM", **options)
        model = peft.get_peft_model(base(), lora).eval()
        learnt = {key: value for key, value in model.named_parameters() if value.requires_grad}
        for value in learnt.values():
            value.data += 0.2 * torch.randn_like(value)
        model.save_pretrained(folder, safe_serialization=name != "biases")
        model(ids, labels=ids).loss.backward()
        found = {"ids": ids}
        for key, value in learnt.items():
            found["grad." + key.replace(".modules_to_save", "").replace(".default", "")] = (
                value.grad
            )
        values = dict(ADAPTER_VALUES)
        for field in dataclasses.fields(lora):
            now = getattr(lora, field.name)
            if isinstance(now, int):
                values.setdefault(field.name, [not now if isinstance(now, bool) else now * 2])
        some = [{}, *each(values)] if name == "plain" else [{}]
        tensors, done = sweep(folder, adapted, {"adapter_config.json": some})
        expect(folder, found | tensors, changes=done)


def write(root):
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    torch.manual_seed(0)
    sentence_cases(root, tokenizer_cases(root))
    processor_cases(root)
    timm_cases(root)
    adapter_cases(root)


def read(folder):
    found = (embedded if (folder / "modules.json").exists() else tokenized)(folder)
    for key, value in load_file(folder / "expected.safetensors").items():
        torch.testing.assert_close(found[key], value, atol=1e-5, rtol=0, msg=f"{folder}: {key}")
