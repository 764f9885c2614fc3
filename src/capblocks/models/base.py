"""What the reference models share: their inputs, presets, saving and loading."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from capblocks.blocks.factory import Device
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.errors import InputError
from capblocks.models.publishing import push
from capblocks.models.storage import SavedModel, read_model, write_model
from capblocks.text import Vocabulary


class Inputs(NamedTuple):
    """A batch of images. A model that needs only ``features`` also takes that tensor alone."""

    features: Tensor
    """``[B, N, feature_dim]``."""
    mask: Tensor | None = None
    """``[B, N]``, True for real regions."""
    triplets: Tensor | None = None
    """``[B, M, 3, W]``, as :class:`~capblocks.TripletEncoder` takes them."""

    @classmethod
    def of(cls, inputs: "Inputs | Tensor | tuple | Mapping[str, Tensor]") -> "Inputs":
        if isinstance(inputs, Tensor):
            return cls(inputs)
        return cls(**inputs) if isinstance(inputs, Mapping) else cls(*inputs)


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
        self._check_vocabularies()
        vocabularies = self.vocabulary, self.triplet_vocabulary
        name, weights = type(self).__name__, self.state_dict()
        write_model(
            Path(directory),
            SavedModel(
                name, self.config, weights, *vocabularies, self.preprocessing, self.decoding
            ),
        )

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
        model._load_weights(weights)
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
        saved = read_model(name_or_path, revision=revision, **hub)
        kind = next((kind for kind in cls._kinds() if kind.__name__ == saved.architecture), None)
        if kind is None:
            raise InputError(f"{name_or_path} holds a {saved.architecture}, not a {cls.__name__}")
        try:
            # Building must not disturb the caller's random numbers.
            with torch.random.fork_rng(devices=[]):
                model = kind(**saved.config)
            model._load_weights(saved.weights)
            model.vocabulary, model.triplet_vocabulary = saved.vocabulary, saved.triplet_vocabulary
            model._check_vocabularies()
        except (TypeError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"the files of {name_or_path} don't fit together: {reason}") from error
        model.preprocessing, model.decoding = saved.preprocessing, saved.decoding
        return model.to(device=device, dtype=dtype).eval()

    @classmethod
    def _kinds(cls) -> list[type[Self]]:
        return [cls, *(kind for child in cls.__subclasses__() for kind in child._kinds())]

    def _load_weights(self, weights: dict[str, Tensor]) -> None:
        """Take on each weight's values and type. Assigning them would untie tied weights."""
        for name, tensor in self.state_dict(keep_vars=True).items():
            if name in weights:
                tensor.data = tensor.data.to(weights[name].dtype)
        self.load_state_dict(weights, strict=True)

    def _check_vocabularies(self) -> None:
        for vocabulary, size in (
            (self.vocabulary, self.head.out_features),
            (self.triplet_vocabulary, self.config.get("triplet_vocab_size")),
        ):
            if vocabulary is not None and size is not None and len(vocabulary) != size:
                raise ValueError(
                    f"a vocabulary has {len(vocabulary)} ids where the model has {size}"
                )
