"""What was found out about a model, kept in the user's cache so that no later build need load it.

A record is a zip file of arrays, whose checksums show damage. One that is missing or damaged is
made again.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.paths import user_cache


class Record(NamedTuple):
    """A place in the cache. `key` holds, as JSON values, all that its content depends on.

    With no key, nothing is kept.
    """

    key: Any

    def read(self) -> tuple[Any, dict[str, NDArray[Any]]] | None:
        """The JSON value and the arrays that were written."""
        if self.key is None:
            return None
        # zipfile, numpy and json each raise their own errors for a damaged file.
        with suppress(Exception), self._path().open("rb") as file, np.load(file) as members:
            arrays = dict(members)
            return json.loads(arrays.pop("json").tobytes()), arrays
        return None

    def write(self, value: Any, arrays: Mapping[str, Any] = {}) -> None:
        if self.key is None:
            return
        path, text = self._path(), np.frombuffer(json.dumps(value).encode(), np.uint8)
        with suppress(OSError):  # The cache may be read-only, or its disk full.
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                np.savez(draft := Path(folder, path.name), json=text, **arrays)
                draft.replace(path)

    def value(self, make: Callable[[], Any]) -> Any:
        """The JSON value, which is made and written if the cache lacks it."""
        if found := self.read():
            return found[0]
        self.write(made := make())
        return made

    def _path(self) -> Path:
        name = hashlib.sha256(json.dumps([self.key, _software()]).encode()).hexdigest()
        return user_cache() / "models" / f"{name[:32]}.npz"


@cache
def _software() -> list[str]:
    """The libraries' releases, and the content of this package, its kernels included."""
    files = sorted(path for path in Path(__file__).parent.iterdir() if path.is_file())
    own = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return [own, *map(version, ("numpy", "tokenizers", "torch", "transformers"))]


def machine_kind() -> list[Any] | None:
    """The processor's model and instructions, and the GPUs in sight. Only Linux tells them."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        first = file.read(1 << 13).partition("\n\n")[0].splitlines()
        processor = [line for line in first if line.startswith(("model", "flags", "Features"))]
        patterns = ("nvidia[0-9]*", "dxg", "kfd")
        cards = sorted(path.name for pattern in patterns for path in Path("/dev").glob(pattern))
        return [processor, cards, os.environ.get("CUDA_VISIBLE_DEVICES")]
    return None
