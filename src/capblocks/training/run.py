"""A run's folder: what it was started with, how far it has come, and its best weights."""

import io
import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from capblocks.errors import InputError
from capblocks.files import describes, read_json, read_versioned, replacing, versioned, write_json
from capblocks.outputs import VISIBLE, Kind, check_output, claimed
from capblocks.training.learner import Learner
from capblocks.training.plan import Phase
from capblocks.training.team import Team
from capblocks.training.tracking import Trackers
from capblocks.weights import WEIGHTS, read_weights

DESCRIPTION, HISTORY, CHECKPOINT = "run.json", "history.json", "checkpoint.pt"
RUN = Kind("a run", lambda folder: describes(folder / DESCRIPTION, "run"), VISIBLE)


def earlier_run(folder: Path) -> dict[str, Any]:
    """Its description. One that failed before it saved anything may be followed by any other."""
    check_output(folder, RUN)
    earlier = read_versioned(folder / DESCRIPTION, "run") if (folder / DESCRIPTION).exists() else {}
    has_saved = (folder / CHECKPOINT).exists() or (folder / HISTORY).exists()
    return earlier if has_saved or earlier.get("finished") else {}


def is_version_1(identity: Mapping[str, Any]) -> bool:
    """Whether a run began under that format, so that it must go on as it would have then."""
    return bool(identity) and "tokenizer" not in identity


class Run:
    def __init__(
        self, folder: Path, identity: dict[str, Any], team: Team, trackers: Any, tensorboard: bool
    ) -> None:
        self.folder, self.team = folder, team
        self.identity = json.loads(json.dumps(identity))  # as it will read back
        self.trackers = Trackers(trackers, tensorboard, folder)
        # What an unfinished epoch has logged so far, and its seconds.
        self.part_of_epoch: tuple[dict[str, float], float] = {}, 0.0

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Begin, or take up an earlier run with the same identity that nobody is writing to."""
        with ExitStack() as stack:
            self.team.on_main(lambda: stack.enter_context(claimed(self.folder, RUN)))
            self.finished, self._checkpoint = self.team.on_main(self._open)
            self.history: list[dict[str, Any]] = self._checkpoint.get("history", [])
            if not self.finished:
                stack.enter_context(self.trackers.started(self.identity))
            yield

    def _open(self) -> tuple[bool, dict[str, Any]]:
        checkpoint = self.folder / CHECKPOINT
        if not (earlier := earlier_run(self.folder)):
            self._describe(finished=False)
            return False, {}
        for name, was in ({"optimizer": None} | earlier["identity"]).items():
            if self.identity.get(name) != was:
                raise InputError(
                    f"{self.folder} holds a run with {name} = {was!r}, "
                    f"not {self.identity.get(name)!r}; choose a new folder"
                )
        self.identity = earlier["identity"]  # which may lack settings that are newer than it
        if earlier["finished"]:
            return True, {"history": read_json(self.folder / HISTORY)}
        if not checkpoint.exists():
            return False, {}
        try:
            return False, torch.load(checkpoint, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise InputError(f"{checkpoint} is damaged; delete it to start again") from error

    def _describe(self, *, finished: bool) -> None:
        content = {"finished": finished, "identity": self.identity}
        write_json(self.folder / DESCRIPTION, versioned("run", content))

    def epochs_of(self, phase: str) -> list[dict[str, Any]]:
        return [entry for entry in self.history if entry["phase"] == phase]

    def scores_of(self, saved_as: str) -> list[Any]:
        """Of each epoch that was the best so far under this name."""
        return [entry["score"] for entry in self.history if entry["saved_as"] == saved_as]

    def has_begun(self, phase: str) -> bool:
        return bool(self.epochs_of(phase)) or self._checkpoint.get("phase") == phase

    def resume(self, phase: Phase, learner: Learner) -> None:
        """Take the learner back to the checkpoint, if that was made in this phase."""
        if self._checkpoint.get("phase") != phase.name:
            return
        checkpoint, self._checkpoint = self._checkpoint, {}
        learner.load_state_dict(checkpoint["learner"])
        self.part_of_epoch = checkpoint["totals"], checkpoint["seconds"]
        if not checkpoint["totals"]:  # it ended an epoch, and may have been the last thing written
            self.publish(phase, learner.averaged)

    def save(self, phase: str, learner: Learner, totals: dict[str, float], seconds: float) -> None:
        """Write all that the next step needs."""

        def write() -> None:
            place = {"phase": phase, "history": self.history, "totals": totals, "seconds": seconds}
            # Through memory, since torch's own writer hides the cause of a failed write.
            torch.save({**place, "learner": learner.state_dict()}, content := io.BytesIO())
            with replacing(self.folder / CHECKPOINT) as draft:
                draft.write_bytes(content.getbuffer())

        self._write(write)

    def commit(self, entry: dict[str, Any], phase: Phase, learner: Learner) -> None:
        """Record a finished epoch."""
        self.history.append(entry)
        self.part_of_epoch = {}, 0.0
        self.save(phase.name, learner, *self.part_of_epoch)
        # Only now: a phase that starts again needs the weights that the last phase kept.
        self.publish(phase, learner.averaged)

    def publish(self, phase: Phase, module: nn.Module) -> None:
        """Write the history, and the module if the last epoch was its best."""
        if name := self.history[-1]["saved_as"]:
            self.keep(name, module, phase.save)
        self._write(lambda: write_json(self.folder / HISTORY, self.history))

    def keep(self, name: str, module: nn.Module, save: Callable[[Any, Path], None]) -> None:
        self._write(lambda: save(module, self.folder / name))

    def restore(self, name: str, module: nn.Module) -> None:
        module.load_state_dict(
            self.team.on_main(lambda: read_weights(self.folder / name / WEIGHTS))
        )

    def finish(self) -> None:
        self._write(lambda: self._describe(finished=True))
        self._write(lambda: (self.folder / CHECKPOINT).unlink(missing_ok=True))

    def _write(self, action: Callable[[], None]) -> None:
        try:
            self.team.on_main(action)
        except OSError as error:
            raise InputError(
                f"can't write to {self.folder}: {error.strerror}. Any earlier checkpoint is "
                "intact; once that is put right, the same command resumes from it"
            ) from error
