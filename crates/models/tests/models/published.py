"""What published encoders give, from the text or the photo on."""

import torch
import transformers as hf
from peers import expect
from sentence_transformers import SentenceTransformer
from settings import as_pillow, photo

SENTENCES = ["A man is playing a guitar.", "Très bien!", "", "the same long story " * 110]
STORY = "Zoë Müller-Lüdenscheidt left Siemens 😀 for Hugging Face, in New York City, in 2019."
QUESTION = "Where did Zoë go to work?"
# Each model's class, and its text or pair.
TEXT_MODELS = {
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("SequenceClassification", QUESTION, STORY),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": (
        "SequenceClassification",
        "A dull, overlong film.",
    ),
    "dslim/bert-base-NER": ("TokenClassification", STORY),
    "distilbert/distilbert-base-cased-distilled-squad": ("QuestionAnswering", QUESTION, STORY),
    "FacebookAI/roberta-base": ("MaskedLM", "The capital of France is <mask>."),
}


def text_model(folder, name, head, *texts):
    model = getattr(hf, f"AutoModelFor{head}").from_pretrained(name)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(*texts, return_tensors="pt")
    output = model(**batch)
    if head == "QuestionAnswering":
        logits = torch.stack([output.start_logits[0], output.end_logits[0]], 1)
        first, last = (batch.token_to_chars(place) for place in logits.argmax(0).tolist())
        said = [[texts[1][first.start : last.end], first.start, last.end]]
    elif head == "TokenClassification":
        logits = output.logits[0]
        tag = hf.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="simple")
        said = [[one["entity_group"], one["start"], one["end"]] for one in tag(texts[0])]
    elif head == "MaskedLM":
        logits = output.logits[0]
        best = hf.pipeline("fill-mask", model, tokenizer=tokenizer)(texts[0])[0]
        said = [best["token_str"], best["score"]]
    else:
        logits = output.logits[0]
        classify = hf.pipeline("text-classification", model, tokenizer=tokenizer)
        (best,) = classify([dict(zip(["text", "text_pair"], texts))])
        said = [best["label"], best["score"]]
    expect(folder, {"logits": logits}, texts=texts, said=said)


@torch.no_grad()
def write(root):
    torch.manual_seed(0)
    for name, case in TEXT_MODELS.items():
        text_model(root / name, name, *case)
    name = "sentence-transformers/all-mpnet-base-v2"
    embeddings = SentenceTransformer(name, device="cpu").encode(SENTENCES, convert_to_tensor=True)
    expect(root / name, {"embeddings": embeddings}, texts=SENTENCES)

    image = photo(334, 500)
    for name in ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small"]:
        pixels = hf.AutoImageProcessor.from_pretrained(name)(as_pillow(image), return_tensors="pt")
        if "dinov2" in name:
            embedding = hf.AutoModel.from_pretrained(name)(**pixels).last_hidden_state[:, 0]
            expect(root / name, {"image": image, "embeddings": embedding})
        else:
            model = hf.AutoModelForImageClassification.from_pretrained(name)
            logits = model(**pixels).logits[0]
            said = [model.config.id2label[logits.argmax().item()], logits.softmax(0).max().item()]
            expect(root / name, {"image": image, "logits": logits}, said=said)
