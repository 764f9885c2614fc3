"""A run's folder: what it was started with, how far it has come, and its best weights."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from capblocks.errors import InputError
from capblocks.files import read_json, read_versioned, replacing, versioned, write_json
from capblocks.models import CaptionModel
from capblocks.models.storage import WEIGHTS, read_weights, weight_bytes

FORMAT_VERSION = 1
DESCRIPTION, HISTORY, CHECKPOINT = "run.json", "history.json", "checkpoint.pt"


class Run:
    """Opens a new run, or an earlier one with the same ``identity``."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        identity = json.loads(json.dumps(identity))  # as it will read back: tuples become lists
        self.folder, self.identity = folder, identity
        self.finished = False
        self.history: list[dict[str, Any]] = []
        self.checkpoint: dict[str, Any] = {}
        is_new = not (folder / DESCRIPTION).exists()
        earlier = {} if is_new else read_versioned(folder / DESCRIPTION, "run", FORMAT_VERSION)
        # A run that failed in its first epoch has nothing to lose, so any settings may follow it.
        has_epochs = (folder / CHECKPOINT).exists() or (folder / HISTORY).exists()
        if is_new or not (earlier["finished"] or has_epochs):
            self._describe()
            return
        for name, was in earlier["identity"].items():
            if identity.get(name) != was:
                raise InputError(
                    f"{folder} holds a run with {name} = {was!r}, not {identity.get(name)!r}; "
                    "choose a new folder"
                )
        self.finished = earlier["finished"]
        if self.finished:
            self.history = read_json(folder / HISTORY)
        elif (path := folder / CHECKPOINT).exists():
            try:
                self.checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
                raise InputError(f"{path} is damaged; delete it to start the run again") from error
            self.history = self.checkpoint["history"]

    def _describe(self) -> None:
        content = {"finished": self.finished, "identity": self.identity}
        write_json(self.folder / DESCRIPTION, versioned("run", FORMAT_VERSION, content))

    def epochs_of(self, phase: str) -> list[dict[str, Any]]:
        return [entry for entry in self.history if entry["phase"] == phase]

    def commit(self, entry: dict[str, Any], module: nn.Module, optimizer: Any) -> None:
        """Record an epoch, together with all that the next one needs."""
        self.history.append(entry)
        state = {"weights": module.state_dict(), "optimizer": optimizer.state_dict()}
        with replacing(self.folder / CHECKPOINT) as draft, draft.open("wb") as file:
            torch.save({**state, "history": self.history}, file)
        write_json(self.folder / HISTORY, self.history)

    def keep(self, name: str, module: nn.Module) -> None:
        """Save a module as the best so far: whole if it knows how, else its weights."""
        if isinstance(module, CaptionModel):
            module.save_pretrained(self.folder / name)
        else:
            (self.folder / name).mkdir(exist_ok=True)
            with replacing(self.folder / name / WEIGHTS) as draft:
                draft.write_bytes(weight_bytes(module.state_dict()))

    def restore(self, name: str, module: nn.Module) -> None:
        module.load_state_dict(read_weights(self.folder / name / WEIGHTS))

    def finish(self) -> None:
        write_json(self.folder / HISTORY, self.history)
        self.finished = True
        self._describe()
        (self.folder / CHECKPOINT).unlink(missing_ok=True)
