"""Compares xfrun's numbers with transformers' in fp32.

`scores` and `generated` use a random Transformer-Big in fp16, and give xfrun's error in
log-probabilities beside that of transformers' own fp16. `vectors` uses a sentence encoder.
"""

import copy
import json
import random
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import TURN, Json, Study, make_parser, read_lines, write_lines
from peer import FIRST_WORD, PAD_ID, SIZES, START_ID, TINY
from random_models import make_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, BertModel

PARTS = ["scores", "generated", "vectors"]
LINES, LONGEST = 128, 32

Rows = list[list[int]]


def id_lines(path: Path, rows: Rows) -> Path:
    return write_lines(path, [" ".join(map(str, row)) for row in rows])


def padded(rows: Rows, device: str) -> torch.Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=-1).to(device)


def enliven(model: Any) -> None:
    """A fresh model has no biases, plain norms and faint layers, which would hide errors.

    The new values are exact in fp16, so that every precision starts from the same weights.
    """
    for name, value in [*model.named_parameters(), ("bias", model.final_logits_bias)]:
        if "positions" in name:
            continue
        if value.ndim == 2 and len(value) > 1:
            value.normal_(0, value.shape[1] ** -0.5)
        else:
            value.normal_(1 if name.endswith("norm.weight") else 0, 0.1)
        value.copy_(value.half())


class LogProbabilities:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.sizes = TINY if study.args.tiny else SIZES["transformer-big"]
        self.random = random.Random(0)
        self.sources = self.draw_rows()
        self.folder = study.scratch / "model"

    def draw_rows(self) -> Rows:
        words = range(FIRST_WORD, self.sizes.vocabulary)
        return [self.random.choices(words, k=self.random.randint(4, LONGEST)) for _ in range(LINES)]

    @cached_property
    def models(self) -> tuple[Any, Any]:
        """In fp32 and in fp16, with the same weights as the folder that xfrun reads."""
        with TURN:
            full = make_model("transformer-big", self.sizes, 2 * LONGEST, self.study.args.device)
            enliven(full)
            half = copy.deepcopy(full).half()
            half.save_pretrained(self.folder)
        return full, half

    def teacher_forced(self, targets: Rows) -> list[list[list[float]]]:
        """For each of the two models, each target token's log-probability."""
        models, device, results = self.models, self.study.args.device, []
        with TURN:
            sources, labels = padded(self.sources, device), padded(targets, device).clamp(min=0)
            inputs = {
                "input_ids": sources.masked_fill(sources < 0, PAD_ID),
                "attention_mask": (sources >= 0).long(),
                "decoder_input_ids": torch.nn.functional.pad(
                    labels[:, :-1], (1, 0), value=START_ID
                ),
            }
            for model in models:
                logits = model(**inputs, use_cache=False).logits.float()
                scores = logits.log_softmax(-1).gather(2, labels[..., None])[..., 0].tolist()
                results.append([row[: len(t)] for row, t in zip(scores, targets, strict=True)])
        return results

    def xfrun(self, command: str, batch: int, *options: object) -> list[Json]:
        _ = self.models
        source = id_lines(self.study.scratch / "source.txt", self.sources)
        options += ("--dtype", self.study.half, "--batch", batch, "--format", "jsonl")
        run = self.study.xfrun(command, "-m", self.folder, "--ids", "-i", source, *options)
        return [json.loads(line) for line in run.stdout.splitlines()]

    def compare(self, name: str, own: Any, full: Any, half: Any) -> None:
        errors = [np.abs(np.hstack(values) - np.hstack(full)) for values in (own, half)]
        mine, theirs = (float(np.sqrt(np.mean(error**2))) for error in errors)
        note = f"worst {errors[0].max():.2g}; transformers in fp16: {theirs:.2g}"
        note += f", worst {errors[1].max():.2g}"
        self.study.figure(f"{name}, RMS error", mine, note, most=theirs)

    def scores(self) -> None:
        targets = self.draw_rows()
        path = id_lines(self.study.scratch / "target.txt", targets)
        full, half = self.teacher_forced(targets)
        for batch in (1, 4, LINES):
            own = [
                record["token_scores"] for record in self.xfrun("score", batch, "--target", path)
            ]
            self.compare(f"teacher-forced tokens at --batch {batch}", own, full, half)

    def generated(self) -> None:
        for batch in (1, 8, 32):
            lengths = ["--min-tokens", LONGEST, "--max-tokens", LONGEST]
            records = self.xfrun("translate", batch, "--beam", 4, *lengths)
            full, half = self.teacher_forced([record["ids"] for record in records])
            own = [record["logprob"] for record in records]
            name = f"logprob of {LONGEST} generated tokens at --batch {batch}, beam 4"
            self.compare(name, own, list(map(sum, full)), list(map(sum, half)))


def reference_vectors(folder: Path, lines: list[str], device: str) -> Any:
    """Mean-pooled and of length 1, as all-MiniLM-L6-v2's folder asks."""
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model: Any = BertModel.from_pretrained(folder, dtype=torch.float32)
    limit = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    options = {"padding": True, "truncation": True, "max_length": limit, "return_tensors": "pt"}
    batches = [tokenizer(lines[at : at + 256], **options) for at in range(0, len(lines), 256)]
    vectors = []
    with TURN, torch.no_grad():
        model.to(device)
        for batch in batches:
            inputs = batch.to(device)
            total = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
            vectors.append(torch.nn.functional.normalize(total).cpu())
    return torch.cat(vectors).numpy()


def compare_vectors(study: Study) -> None:
    args = study.args
    if not args.encoder or not args.text:
        raise RuntimeError("this part needs --encoder and --text")
    lines = read_lines(args.text)[: args.lines]
    source = write_lines(study.scratch / "sentences.txt", lines)
    expected = reference_vectors(args.encoder, lines, args.device)
    for name, dtype, goal in [("fp32", "fp32", {"most": 1e-4}), ("half", "auto", {})]:
        output = study.scratch / f"{name}.npy"
        files = ["-m", args.encoder, "-i", source, "-o", output]
        run = study.xfrun("embed", *files, "--raw", "--dtype", dtype)
        vectors = np.load(output)
        note = f"{len(lines)} lines in {run.seconds:.2f} s"
        note += f"; least cosine {(vectors * expected).sum(1).min():.6f}"
        worst = float(np.abs(vectors - expected).max())
        study.figure(f"sentence vectors in {name}, worst element's error", worst, note, **goal)


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--encoder", type=Path, help="a folder with all-MiniLM-L6-v2")
    parser.add_argument("--text", type=Path, help="a file of sentences for it")
    parser.add_argument("--lines", type=int, help="take only the first lines")
    parser.add_argument("--tiny", action="store_true", help="a tiny model, to try the script")
    study = Study("agreement", parser.parse_args())
    test = LogProbabilities(study)
    vectors = partial(compare_vectors, study)
    study.run({"scores": test.scores, "generated": test.generated, "vectors": vectors})
    study.finish()


if __name__ == "__main__":
    main()
