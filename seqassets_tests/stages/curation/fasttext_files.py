"""Files of fastText classifiers with random weights. The library that is installed cannot train."""

import struct

import numpy as np

LOSSES = {"hs": 1, "ns": 2, "softmax": 3, "ova": 4}


def write_model(
    path,
    words,
    *,
    labels=("hq", "cc"),
    loss="softmax",
    width=10,
    word_ngrams=1,
    chars=(0, 0),
    buckets=5000,
    quantised=(),
    norms=False,
    kept_buckets=None,
    version=12,
    kind=3,
):
    """`quantised` may list "input" and "output". A `kind` of 3 is a classifier."""
    random = np.random.default_rng(0)

    def floats(count, scale):
        return (scale * random.standard_normal(count, np.float32)).data

    def quantiser(size, scale):
        pieces = -(-size // 3)
        return struct.pack("<4i", size, pieces, 3, size - 3 * (pieces - 1)), floats(
            256 * size, scale
        )

    def matrix(name, rows, scale):
        yield struct.pack("?", name in quantised)
        if name not in quantised:
            yield struct.pack("<2q", rows, width)
            for start in range(0, rows, 10_000):
                yield floats(min(10_000, rows - start) * width, scale)
            return
        codes = random.bytes(rows * -(-width // 3))
        yield from (struct.pack("<?2qi", norms, rows, width, len(codes)), codes)
        yield from quantiser(width, scale)
        if norms:
            yield from (random.bytes(rows), *quantiser(1, 1))

    settings = width, 5, 5, 1, 5, word_ngrams, LOSSES[loss], kind, buckets, *chars, 100
    sizes = len(words) + len(labels), len(words), len(labels), 10**6
    with path.open("wb") as file:
        file.write(struct.pack("<14id", 793712314, version, *settings, 1e-4))
        file.write(struct.pack("<3i2q", *sizes, -1 if kept_buckets is None else kept_buckets))
        file.writelines(word.encode() + struct.pack("<xqb", 5, 0) for word in words)
        for number, label in enumerate(labels):
            file.write(f"__label__{label}".encode() + struct.pack("<xqb", 60 // (number + 1), 1))
        for place, bucket in enumerate(random.permutation(buckets)[: kept_buckets or 0]):
            file.write(struct.pack("<2i", bucket, place))
        rows = len(words) + (buckets if kept_buckets is None else kept_buckets)
        file.writelines(matrix("input", rows, 1))
        file.writelines(matrix("output", len(labels), 12 / width**0.5))
    return path
