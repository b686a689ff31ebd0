"""Translates with transformers, in batches of length-sorted lines, as a careful user would."""

import time
from pathlib import Path
from typing import Any

import torch
from harness import TURN, Json
from torch_setup import set_up_torch
from transformers import AutoTokenizer, T5ForConditionalGeneration

set_up_torch()


class Translator:
    def __init__(self, folder: Path, device: str, dtype: str) -> None:
        self.device = device
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder)
        self.model: Any = T5ForConditionalGeneration.from_pretrained(
            folder, dtype=getattr(torch, dtype)
        )
        self.settings = dict(self.model.config.task_specific_params["translation_en_to_de"])
        self.prefix = self.settings.pop("prefix")
        self.settings["num_beams"] = 4
        self.warm = False

    def translate_batch(self, rows: list[list[int]]) -> list[list[int]]:
        inputs = self.tokenizer.pad({"input_ids": rows}, return_tensors="pt").to(self.device)
        outputs = self.model.generate(**inputs, **self.settings)[:, 1:].tolist()
        end = self.model.config.eos_token_id
        return [ids[: ids.index(end) + 1] if end in ids else ids for ids in outputs]

    def translate_lines(self, lines: list[str], batch: int) -> tuple[list[str], int]:
        rows = self.tokenizer([self.prefix + line for line in lines])["input_ids"]
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        outputs: list[list[int]] = [[] for _ in rows]
        for first in range(0, len(order), batch):
            chosen = order[first : first + batch]
            results = self.translate_batch([rows[index] for index in chosen])
            for index, ids in zip(chosen, results, strict=True):
                outputs[index] = ids
        texts = self.tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return texts, sum(map(len, outputs))

    def timed(self, lines: list[str], batch: int) -> Json:
        """From text in memory to text in memory, after a warm-up."""
        with TURN:
            if not self.warm:
                self.model.to(self.device)
                self.translate_lines(sorted(lines, key=len)[:8], batch)
                self.warm = True
            start = time.perf_counter()
            texts, tokens = self.translate_lines(lines, batch)
            seconds = time.perf_counter() - start
        return {"batch": batch, "seconds": seconds, "tokens": tokens, "texts": texts}
