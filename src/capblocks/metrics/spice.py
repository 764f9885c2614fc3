"""SPICE (Anderson et al., 2016), through pycocoevalcap's jar."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from capblocks.metrics.java import JavaError, find_jar, run_jar
from capblocks.metrics.tally import Tally

_MODELS = Path("lib", "stanford-corenlp-3.6.0-models.jar")


def spice_tally(
    candidates: Sequence[Sequence[str]],
    references: Sequence[Sequence[Sequence[str]]],
    *,
    timeout: float,
) -> Tally:
    """SPICE of tokenized captions."""
    jar = find_jar("spice", "spice-1.0.jar")
    if not (jar.parent / _MODELS).is_file():
        raise JavaError(
            "SPICE needs Stanford CoreNLP's models (385 MB); download them once with: "
            "python -m pycocoevalcap.spice.get_stanford_models"
        )
    images = [
        {"image_id": number, "test": " ".join(candidate), "refs": list(map(" ".join, captions))}
        for number, (candidate, captions) in enumerate(zip(candidates, references, strict=True))
    ]
    with TemporaryDirectory() as folder:
        request, answer = Path(folder, "captions.json"), Path(folder, "scores.json")
        request.write_text(json.dumps(images), encoding="ascii")
        arguments = [str(request), "-out", str(answer), "-subset", "-silent"]
        output = run_jar(jar, arguments, memory="8G", timeout=timeout)
        try:
            records = json.loads(answer.read_bytes())
            scores = {record["image_id"]: record["scores"]["All"]["f"] for record in records}
            return Tally.mean_of([float(scores[number]) for number in range(len(images))])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise JavaError(
                f"{jar.name} didn't score every image ({error!r}): {output[-500:]!r}"
            ) from error
