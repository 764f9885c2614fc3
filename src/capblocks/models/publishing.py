"""Uploading a model to the Hugging Face Hub, with a card that says what it is."""

import tempfile
from pathlib import Path
from typing import Any

from capblocks.models.storage import MODEL
from capblocks.outputs import check_output
from capblocks.provenance import EXTERNAL
from capblocks.weights import CONFIG

_CARD = "README.md"


def push(model: Any, repo_id: str, private: bool | None, token: Any, message: str) -> str:
    from huggingface_hub import HfApi

    hub = HfApi(token=token)
    with tempfile.TemporaryDirectory() as scratch:
        model.save_pretrained(folder := Path(scratch, "new"))
        repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
        held = set(hub.list_repo_files(repo_id))
        # A stand-in for the repository, so that the rule for folders holds for it too.
        (there := Path(scratch, "hub", repo_id)).mkdir(parents=True)
        for name in held.intersection(MODEL.members):
            (there / name).touch()
        if CONFIG in held:
            (there / CONFIG).write_bytes(Path(hub.hf_hub_download(repo_id, CONFIG)).read_bytes())
        check_output(there, MODEL, called=f"the repository {repo_id}")
        if _CARD not in held:  # one that is there may have been written by hand
            (folder / _CARD).write_text(model_card(model, repo_id), "utf-8")
        return str(hub.upload_folder(repo_id=repo_id, folder_path=folder, commit_message=message))


def model_card(model: Any, repo_id: str) -> str:
    source = (model.preprocessing or {}).get("features") or EXTERNAL
    features = "Made outside capblocks; pass the same kind as `features=`"
    if source.get("revision"):
        features = f"`{source['name']}`, at revision `{source['revision']}`"
    elif source != EXTERNAL:
        features = f"A {source['kind']} extractor, recorded in `preprocessor_config.json`"
    facts = {
        "Architecture": f"`{type(model).__name__}`",
        "Parameters": f"{sum(parameter.numel() for parameter in model.parameters()):,}",
        "Vocabulary": f"{model.head.out_features:,} tokens",
        "Features": features,
        **{f"`{k}`": x for k, x in (model.decoding or {}).items() if isinstance(x, int | float)},
    }
    return "\n".join(
        [
            "---\nlibrary_name: capblocks\npipeline_tag: image-to-text",
            "tags:\n- image-captioning\n---\n",
            f"# {repo_id}\n\nAn image captioner, made with capblocks.\n",
            "```python\nfrom capblocks import CaptionPipeline\n",
            f'pipeline = CaptionPipeline("{repo_id}")\nprint(pipeline("photo.jpg"))\n```\n',
            "| | |\n|---|---|",
            *(f"| {name} | {value} |" for name, value in facts.items()),
            "",
        ]
    )
