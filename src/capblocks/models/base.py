"""What the reference models share: presets, saving and loading."""

import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from capblocks.blocks.factory import Device
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.errors import InputError
from capblocks.models.publishing import push
from capblocks.models.storage import MODEL, read_model, write_model
from capblocks.outputs import check_output
from capblocks.text import Vocabulary
from capblocks.weights import load_weights


class CaptionModel(nn.Module, ABC):
    """A :class:`~capblocks.Captioner` that has presets and can be saved.

    Subclass it to give your own model the same; its constructor's arguments must be JSON values.
    """

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    head: nn.Linear
    vocabulary: Vocabulary | None = None
    """The words that the ids stand for."""
    triplet_vocabulary: Vocabulary | None = None
    """The same for the words of triplet labels."""
    preprocessing: dict[str, Any] | None = None
    """How photos become this model's inputs."""
    decoding: dict[str, Any] | None = None
    """Its own defaults for the options of :class:`~capblocks.inference.Decoding`."""
    config: dict[str, Any]
    """The constructor's arguments."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        bound = inspect.signature(cls.__init__).bind_partial(model, *args, **kwargs)
        # Defaults are recorded too, so that changing one never changes a saved model.
        bound.apply_defaults()
        config = dict(list(bound.arguments.items())[1:])
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                config |= config.pop(name)
        vars(model)["config"] = {k: v for k, v in config.items() if k not in ("device", "dtype")}
        return model

    @property
    def constructor_arguments(self) -> dict[str, Any]:
        """Its ``config``, by the name under which training notes a plain module's."""
        return self.config

    @abstractmethod
    def encode(self, inputs: Any) -> Any: ...

    @abstractmethod
    def start(self, memory: Any, groups: int) -> Any: ...

    @abstractmethod
    def step(self, tokens: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]: ...

    def forward(self, inputs: Any, captions: Tensor) -> Tensor:
        """Teacher-forced logits: captions ``[B, G, T]`` -> ``[B, G, T, vocab_size]``."""
        return self.head(teacher_force(self, inputs, captions))

    @classmethod
    def from_preset(cls, preset: str, *args: Any, **options: Any) -> Self:
        """Build the model with a preset's options, which your own override."""
        if preset not in cls.presets:
            raise InputError(
                f"{cls.__name__} has no preset {preset!r}; choose from {', '.join(cls.presets)}"
            )
        return cls(*args, **cls.presets[preset] | options)

    def save_pretrained(self, directory: str | Path) -> None:
        """Write the weights, the configuration, the vocabularies and how to run it on photos."""
        check_output(Path(directory), MODEL)
        write_model(self, Path(directory))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool | None = None,
        token: str | bool | None = None,
        commit_message: str = "Upload the captioner",
    ) -> str:
        """Upload what :meth:`save_pretrained` writes, and a model card unless there is one.

        Returns the commit's address.
        """
        return push(self, repo_id, private, token, commit_message)

    def grown(self, vocabulary: Vocabulary, triplet_vocabulary: Vocabulary | None = None) -> Self:
        """A copy for vocabularies that extend its own, with all that it has learnt.

        A new word starts as the mean of the old ones, so it doesn't displace them. The constructor
        must call its sizes ``vocab_size`` and ``triplet_vocab_size``.
        """
        triplet_vocabulary = triplet_vocabulary or self.triplet_vocabulary
        sizes = {}
        for size, old, new in (
            ("vocab_size", self.vocabulary, vocabulary),
            ("triplet_vocab_size", self.triplet_vocabulary, triplet_vocabulary),
        ):
            if old is not None and new is not None and new != old:
                if size not in self.config or new.words[: len(old.words)] != old.words:
                    raise InputError(
                        f"{type(self).__name__} can take new words only after its own, and only if "
                        f"its constructor has a {size}"
                    )
                sizes[size] = len(new)
        model, weights = type(self)(**self.config | sizes), self.state_dict()
        for name, tensor in model.state_dict().items():
            if more := tensor.ndim and len(tensor) - len(rows := weights[name]):
                mean = rows.float().mean(0).to(rows.dtype)
                weights[name] = torch.cat([rows, mean.expand(more, *rows.shape[1:])])
        load_weights(model, weights)
        model.vocabulary, model.triplet_vocabulary = vocabulary, triplet_vocabulary
        model.preprocessing, model.decoding = self.preprocessing, self.decoding
        return model.to(self.head.weight.device).train(self.training)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: str | Path,
        *,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | Path | None = None,
        local_files_only: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> Self:
        """Load a saved model, strictly and in eval mode, from a folder or the Hugging Face Hub.

        Called on ``CaptionModel`` itself, it gives whichever model was saved.
        """
        hub = {"token": token, "cache_dir": cache_dir, "local_files_only": local_files_only}
        model = read_model(name_or_path, cls.kinds(), revision=revision, **hub)
        return model.to(device=device, dtype=dtype)

    @classmethod
    def kinds(cls) -> list[type[Self]]:
        """This class, and all of its subclasses that have been imported."""
        return [cls, *(kind for child in cls.__subclasses__() for kind in child.kinds())]


def save_captioner(model: nn.Module, folder: Path) -> None:
    """Any captioner. A subclass of ours may save more files of its own."""
    if isinstance(model, CaptionModel):
        model.save_pretrained(folder)
    else:
        write_model(model, folder)
