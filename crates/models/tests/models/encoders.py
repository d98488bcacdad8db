"""What the references compute with encoders of text and images, and with their settings.

`write FOLDER` makes the cases for `encoders.rs`, `settings.rs` and `published.rs`.
`read FOLDER` checks what Rushlight saved there.
"""

import dataclasses
import json
import shutil
import sys
import warnings
from pathlib import Path

import peft
import published
import settings
import torch
import transformers as hf
from peers import expect, randomized
from safetensors.torch import load_file
from sweep import each, merged, sweep

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 48, "intermediate_size": 24, "max_position_embeddings": 40}
BERT = TEXT | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
DISTILBERT = {"vocab_size": 48, "dim": 16, "n_heads": 2, "n_layers": 2, "hidden_dim": 24}
DISTILBERT |= dict.fromkeys(
    ["dropout", "attention_dropout", "qa_dropout", "seq_classif_dropout"], 0
)
MODERNBERT = TEXT | {"pad_token_id": 1, "local_attention": 6, "global_attn_every_n_layers": 2}
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
VISION = SIZES | {"image_size": 12, "patch_size": 4}
# Each is the whole of its `config.json`, so every other key is at its default.
TEXT_MODELS = {
    "bert": BERT,
    "bert+untied": BERT | {"tie_word_embeddings": False},
    "distilbert": DISTILBERT,
    "roberta": BERT,
    "xlm-roberta": BERT,
    "mpnet": BERT,
    "modernbert": MODERNBERT,
    "modernbert+biases": MODERNBERT | BIASES,
}
IMAGE_MODELS = {
    "vit": VISION | {"intermediate_size": 24},
    "dinov2": VISION,
    "dinov2+swiglu": VISION | {"use_swiglu_ffn": True, "qkv_bias": False, "use_mask_token": False},
}
CLIP = {
    "projection_dim": 8,
    "text_config": TEXT | {"eos_token_id": 7},
    "vision_config": IMAGE_MODELS["vit"],
}
HEADS = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MaskedLM"]
ROPES = {"full_attention": {"rope_theta": 3.0}, "sliding_attention": {"rope_theta": 9.0}}
# Other values for the keys whose type does not suggest any.
VALUES = {
    "activation": ["relu"],
    "classifier_activation": ["silu"],
    "classifier_pooling": ["mean"],
    "eos_token_id": [2, 9],
    "global_attn_every_n_layers": [1],
    "global_rope_theta": [3.0],
    "hidden_act": ["swish", "gelu_new", "quick_gelu"],
    "hidden_activation": ["relu"],
    "is_causal": [True, False],
    "layer_norm_eps": [0.5],
    "layer_types": [["sliding_attention", "full_attention"]],
    "local_rope_theta": [3.0],
    "norm_eps": [0.5],
    "pad_token_id": [3],
    "position_embedding_type": ["relative_key"],
    "problem_type": ["single_label_classification"],
    "rope_parameters": [ROPES],
    "rope_scaling": [{"rope_type": "linear", "factor": 2.0}],
    "sliding_window": [1],
    "tie_last_hidden_states": [True, False],
}


def build(config):
    (name,) = config["architectures"]
    kind = getattr(hf, name)
    copy = json.loads(json.dumps(config))
    return kind._from_config(kind.config_class.from_dict(copy), attn_implementation="eager")


def changes(config, section=""):
    """Each key that the reference knows, at other values. A dropout of 1 shows where it acts."""
    values = dict(VALUES)
    for key in [field.name for field in dataclasses.fields(config)] + list(config.attribute_map):
        now = getattr(config, key, None)
        if "dropout" in key:
            values[key] = [1.0]
        elif isinstance(now, bool):
            values.setdefault(key, [not now])
        elif isinstance(now, int | float) and key != "drop_path_rate":
            values.setdefault(key, [now * 2 or 1])
    del values["return_dict"]
    return each({section + key: some for key, some in values.items()})


def example(name):
    ids = torch.randint(2, 48, (2, 21))
    ids[:, 11] = 7
    # A question's loss reads the logits at padding too. Those of a query whose window holds no
    # token differ between the reference's own kernels.
    shorter = 19 if name == "ModernBertForQuestionAnswering" else 13
    mask = (torch.arange(21) < torch.tensor([[21], [shorter]])).long()
    text = {"input_ids": ids.where(mask == 1, 1), "attention_mask": mask}
    if name.startswith("Bert"):
        text["token_type_ids"] = torch.randint(2, (2, 21))
    # DINOv2 also stretches its positions.
    pixels = {"pixel_values": torch.randn(2, 3, 12, 21 if name.startswith("Dinov2") else 12)}
    if name == "CLIPModel":
        return text | pixels
    if name.endswith("ImageClassification"):
        return pixels | {"labels": torch.tensor([2, 0])}
    labels = {
        "SequenceClassification": torch.tensor([2, 0]),
        "QuestionAnswering": torch.tensor([[3, 5], [4, 30]]),
    }
    usual = torch.randint(3, (2, 21)).where(mask == 1, -100)
    return text | {"labels": labels.get(name.split("For")[1], usual)}


def results(model, inputs, name, **options):
    inputs = dict(inputs)
    if name == "CLIPModel":
        output = model(**inputs, return_loss=True, **options)
        return output, {"logits": output.logits_per_image, "loss": output.loss}
    if name.endswith("QuestionAnswering"):
        starts, ends = inputs.pop("labels").T
        output = model(**inputs, start_positions=starts, end_positions=ends, **options)
        logits = torch.stack([output.start_logits, output.end_logits], 2)
    else:
        output = model(**inputs, **options)
        logits = output.logits
    # What stands at padding means nothing.
    if logits.dim() == 3:
        logits = logits * inputs["attention_mask"][..., None]
    return output, {"logits": logits, "loss": output.loss}


def with_states(model, inputs, name):
    shown = {"output_hidden_states": True, "output_attentions": True}
    output, found = results(model, inputs, name, **shown)
    parts = {"": output}
    if name == "CLIPModel":
        parts = {"": output.text_model_output, "image.": output.vision_model_output}
    for prefix, part in parts.items():
        found[f"{prefix}hidden_states"] = torch.stack(part.hidden_states)[:, 0]
        found[f"{prefix}attentions"] = torch.stack(part.attentions)[:, 0]
    return found


def small_model(folder, config, is_swept):
    (name,) = config["architectures"]
    model = randomized(build(config))
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    inputs = example(name)
    found = with_states(model, inputs, name)
    found["loss"].backward()
    found |= {f"grad.{k}": v.grad for k, v in model.named_parameters() if v.grad is not None}

    def run(copy):
        changed = build(json.loads((copy / "config.json").read_text()))
        changed.load_state_dict(model.state_dict())
        return with_states(changed.train(), inputs, name)

    some = [{}]
    if name == "CLIPModel":
        for section in ["text_config", "vision_config"]:
            some += changes(getattr(model.config, section), f"{section}.")
        some.append({"text_config_dict": merged(CLIP["text_config"], {"hidden_act": "relu"})})
    tensors, done = sweep(folder, run, {"config.json": some + changes(model.config) * is_swept})
    expect(folder, inputs | found | tensors, changes=done)


def small_models(root):
    torch.manual_seed(0)
    for models, heads in [(TEXT_MODELS, HEADS), (IMAGE_MODELS, ["ImageClassification"])]:
        for name, config in models.items():
            model_type = name.split("+")[0]
            start = hf.CONFIG_MAPPING[model_type].__name__.removesuffix("Config")
            for head in heads:
                whole = config | {"model_type": model_type, "architectures": [f"{start}For{head}"]}
                whole["num_labels"] = 2 if head == "QuestionAnswering" else 3
                small_model(root / f"{name}-{head}", whole, head == heads[0] and "+" not in name)
    small_model(root / "clip", CLIP | {"model_type": "clip", "architectures": ["CLIPModel"]}, True)


def write(root):
    shutil.rmtree(root / "encoders", ignore_errors=True)
    small_models(root / "encoders")
    settings.write(root / "settings")
    published.write(root / "published")


def read(root):
    for folder in sorted(root.iterdir()):
        if not (folder / "adapter").exists():
            settings.read(folder)
            continue
        inputs = load_file(folder / "expected.safetensors")
        loss = inputs.pop("loss")
        (name,) = json.loads((folder / "config.json").read_text())["architectures"]
        model, report = getattr(hf, name).from_pretrained(folder, output_loading_info=True)
        assert not any(report.values()), (folder.name, report)
        # PEFT's wrapper for questions would not pass `token_type_ids` on.
        adapted = peft.PeftModel.from_pretrained(model, folder / "adapter").get_base_model()
        found = results(adapted, inputs, name)[1]["loss"]
        torch.testing.assert_close(found, loss, rtol=1e-4, atol=0, msg=folder.name)


if __name__ == "__main__":
    hf.logging.set_verbosity(hf.logging.CRITICAL)
    hf.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
