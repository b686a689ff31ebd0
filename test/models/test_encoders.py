"""Published embedding models, taggers, entailment and image models, against transformers."""

import importlib.util
from pathlib import Path
from typing import Any

import pytest
import reference
from conftest import run_jsonl
from test_checkpoints import SENTENCES, SLOW, news, xfrun

NER = "dslim/bert-base-NER"
VIT = "google/vit-base-patch16-224"
# scikit-image installs these: colour and grey, JPEG and PNG, larger and smaller than 224 pixels.
PHOTOGRAPHS = ["chelsea.png", "coffee.png", "rocket.jpg", "camera.png", "retina.jpg", "page.png"]


@reference.cached
def window_tags(name: str, text: str) -> list[str]:
    """The rule of docs/embed.md, with windows of 256 tokens."""
    import torch

    tokenizer, model = reference.load(name, "AutoModelForTokenClassification")
    first, *body, last = tokenizer(text).input_ids
    starts = [*range(0, len(body) - 254, 191), len(body) - 254]
    tags = {
        start: model(torch.tensor([[first, *body[start : start + 254], last]])).logits[0].argmax(-1)
        for start in starts
    }
    chosen = [max(starts, key=lambda s: (min(i - s, s + 253 - i), s)) for i in range(len(body))]
    return [model.config.id2label[int(tags[s][1 + i - s])] for i, s in enumerate(chosen)]


@reference.cached
def image_answers(name: str, folder: str, files: list[str]) -> list[dict[str, Any]]:
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(name, dtype="float32")
    processor = transformers.ViTImageProcessorPil.from_pretrained(name)
    answers = []
    for file in files:
        image = transformers.image_utils.load_image(f"{folder}/{file}")
        vector = model.vit(**processor(image, return_tensors="pt")).last_hidden_state[0, 0]
        logits = model.classifier(vector)
        label = model.config.id2label[int(logits.argmax())]
        answers.append({"vector": vector.tolist(), "logits": logits.tolist(), "label": label})
    return answers


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        pytest.param("answerdotai/ModernBERT-base", marks=SLOW),
    ],
)
def test_vectors_past_the_reach_of_bias_and_window(name: str) -> None:
    texts = [*SENTENCES, " ".join(SENTENCES * 2)]
    wanted = reference.mean_vectors(name, texts, name.startswith("sentence-transformers/"))
    for record, vector in zip(xfrun("embed", name, texts), wanted, strict=True):
        assert record["vector"] == pytest.approx(vector, abs=1e-4)


@SLOW
@pytest.mark.parametrize("several", [False, True])
def test_zero_shot(several: bool) -> None:
    name, labels = "facebook/bart-large-mnli", ["politics", "economy", "a film"]
    wanted = reference.classify(
        name, "zero-shot-classification", SENTENCES, candidate_labels=labels, multi_label=several
    )
    options = ["--labels", ",".join(labels), *["--multi-label"] * several]
    for record, case in zip(xfrun("classify", name, SENTENCES, *options), wanted, strict=True):
        assert [x["label"] for x in record["scores"]] == case["labels"]
        assert [x["score"] for x in record["scores"]] == pytest.approx(case["scores"], abs=1e-4)


@SLOW
def test_tags_of_two_thousand_tokens() -> None:
    lines = news(85)
    text = " ".join(lines)
    (record,) = xfrun("classify", NER, [text])
    assert len(record["tags"]) > 2000
    assert record["tags"][1:-1] == window_tags(NER, text)
    # Windows must also find what the model finds in the sentences that it was trained on.
    wanted, start = set(), 0
    alone = reference.classify(NER, "token-classification", lines, aggregation_strategy="first")
    for line, entities in zip(lines, alone, strict=True):
        wanted |= {(start + x["start"], start + x["end"], x["entity_group"]) for x in entities}
        start += len(line) + 1
    found = {(x["start"], x["end"], x["label"]) for x in record["entities"]}
    print(f"{len(record['tags'])} tokens; {len(found & wanted)} of {len(wanted)} entities")
    assert len(found & wanted) >= 0.9 * len(wanted)


def test_photographs() -> None:
    package = importlib.util.find_spec("skimage")
    if not package or not package.origin:
        pytest.skip("the photographs come with scikit-image")
    folder = Path(package.origin).parent / "data"
    wanted = image_answers(VIT, str(folder), PHOTOGRAPHS)
    arguments = ["-m", VIT, "--dtype", "fp32", *(folder / file for file in PHOTOGRAPHS)]
    records = run_jsonl("classify", *arguments, timeout=3600)
    for record, case in zip(records, wanted, strict=True):
        assert record["label"] == case["label"]
        assert record["logits"] == pytest.approx(case["logits"], abs=1e-4)
    assert "cat" in records[0]["label"]
    (record,) = run_jsonl("embed", *arguments[:5])
    assert record["vector"] == pytest.approx(wanted[0]["vector"], abs=1e-4)
