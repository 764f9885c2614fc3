"""Time and memory of preparing generated data and building its reward, up to COCO's size."""

import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

COCO_IMAGES, CAPTIONS, REGIONS, WIDTH, WORDS = 123_287, 5, 36, 8, 27_000


def generate(folder, images, width=WIDTH, vocab_size=WORDS):
    random = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, vocab_size + 1)
    lengths = 8 + random.geometric(0.28, images * CAPTIONS) - 1
    words = random.choice(vocab_size, lengths.sum(), p=frequencies / frequencies.sum())
    spellings = np.array(
        ["".join(chr(97 + int(d)) for d in str(n)) + "x" for n in range(vocab_size)]
    )
    captions = np.split(spellings[words], lengths.cumsum()[:-1])
    content = {
        "images": [{"id": n, "file_name": f"{n:012}.jpg"} for n in range(images)],
        "annotations": [
            {"image_id": n // CAPTIONS, "caption": " ".join(caption).capitalize() + "."}
            for n, caption in enumerate(captions)
        ],
    }
    (folder / "captions.json").write_text(json.dumps(content))
    (folder / "features").mkdir()
    for n in range(images):
        np.save(folder / "features" / f"{n}.npy", random.random((REGIONS, width), np.float32))


def measure(folder):
    from capblocks import CiderDReward
    from capblocks.data import prepare
    from capblocks.training.corpus import Corpus

    start = time.perf_counter()
    features = folder / "features"
    data = prepare(folder / "captions.json", folder / "data", features=features, progress=False)
    prepared = time.perf_counter()
    corpus = Corpus(data["train"], None, min_count=5)
    CiderDReward(corpus.references, corpus.vocabulary.eos)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return prepared - start, time.perf_counter() - prepared, peak / 1e9


def in_a_new_process(function, *arguments):
    """So that each peak of memory is that call's own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    for images in COCO_IMAGES // 4, COCO_IMAGES // 2, COCO_IMAGES:
        with tempfile.TemporaryDirectory() as folder:
            in_a_new_process(generate, Path(folder), images)
            preparing, reward, peak = in_a_new_process(measure, Path(folder))
        print(f"{images:,} images: prepare {preparing:.1f} s, reward {reward:.1f} s, {peak:.2f} GB")
