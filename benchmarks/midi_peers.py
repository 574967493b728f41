"""The libraries that midi.py compares with."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import harness
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, RandomSampler

from seqassets.midi import read_midi


def parse_with_symusic(files: list[bytes]) -> None:
    from symusic import Score

    for file in files:
        Score.from_midi(file)


def miditok(
    paths: list[Path], batch_size: int, max_length: int, cut_into: Path | None = None
) -> DataLoader[Any]:
    """It tokenises a whole file for each row, so cutting the files first, untimed, saves work."""
    from miditok import MMM, TokenizerConfig
    from miditok.pytorch_data import DataCollator, DatasetMIDI
    from miditok.utils import split_files_for_training

    config = TokenizerConfig(use_programs=True, use_time_signatures=True, base_tokenizer="REMI")
    tokenizer = MMM(config)
    if cut_into:
        paths = split_files_for_training(
            paths, tokenizer, cut_into, max_length, parallel_workers_size=1
        )
    dataset = DatasetMIDI(
        paths, tokenizer, max_length, tokenizer["BOS_None"], tokenizer["EOS_None"]
    )
    collate = DataCollator(tokenizer.pad_token_id, copy_inputs_as_labels=True)
    return _endless(dataset, batch_size, collate)


def midigpt(files: list[bytes], batch_size: int, max_length: int, folder: Path) -> DataLoader[Any]:
    """It reads Parquet with GigaMIDI's columns."""
    os.environ["HF_DATASETS_CACHE"] = os.environ["MIDIGPT_CACHE"] = str(folder / "cache")
    from midigpt._core import EncoderConfig
    from midigpt.tokenizer.tokenizer import Tokenizer
    from midigpt.training.collator import MidiGPTCollator
    from midigpt.training.dataset import MidiGPTDataset

    pieces = list(map(read_midi, files))
    columns = {
        "music": files,
        "num_tracks": [len(piece.tracks) for piece in pieces],
        "total_notes": [piece.note_count for piece in pieces],
    }
    pq.write_table(pa.table(columns), path := folder / "gigamidi.parquet")
    table = harness.real_data("midi/encoder-tables/yellow_encoder.json").read_text()
    tokenizer = Tokenizer(EncoderConfig.from_json(table))
    with redirect_stdout(sys.stderr):
        dataset = MidiGPTDataset(str(path), tokenizer, max_seq_len=max_length, min_tracks=2)
    return _endless(dataset, batch_size, MidiGPTCollator(max_length))


def _endless(dataset: Any, batch_size: int, collate: Callable[..., Any]) -> DataLoader[Any]:
    sampler = RandomSampler(dataset, replacement=True, num_samples=1 << 30)
    return DataLoader(dataset, batch_size, sampler=sampler, collate_fn=collate)
