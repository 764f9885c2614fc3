import json
from collections import defaultdict

import pytest


@pytest.fixture(scope="session")
def coco_references(real_data):
    document = json.loads((real_data / "coco/karpathy_test_references.json").read_bytes())
    references = defaultdict(list)
    for annotation in document["annotations"]:
        references[annotation["image_id"]].append(annotation["caption"])
    return dict(references)


@pytest.fixture(scope="session")
def coco_results(real_data):
    def read(system):
        records = json.loads((real_data / f"coco/{system}_results.json").read_bytes())
        return {record["image_id"]: record["caption"] for record in records}

    return {system: read(system) for system in ("magic", "ersan")}
