"""A captioner that takes pixels, so that its backbone is trained too, on augmented photos."""

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import nn

from capblocks.models import AoANet


class PixelCaptioner(nn.Module):
    def __init__(self, vocab_size, dim=32):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, dim, 8, stride=8), nn.GELU())  # or any other
        self.captioner = AoANet.from_preset("tiny", vocab_size, dim)
        self.head = self.captioner.head

    @staticmethod
    def transform(photo):
        """From a PIL photo to one image's inputs. Captioning looks for this name."""
        return torch.tensor(np.array(photo.resize((32, 32)))).permute(2, 0, 1) / 127.5 - 1

    def encode(self, pixels):  # [B, 3, 32, 32]
        return self.captioner.encode(self.backbone(pixels).flatten(2).mT)

    def start(self, memory, groups):
        return self.captioner.start(memory, groups)

    def step(self, tokens, state, memory):
        return self.captioner.step(tokens, state, memory)


class Photos(torch.utils.data.Dataset):
    """``captions`` has a list of them for each photo's path."""

    def __init__(self, captions, augments=False):
        self.items, self.augments = list(captions.items()), augments

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        path, captions = self.items[index]
        photo = Image.open(path).convert("RGB")
        if self.augments:
            photo = ImageEnhance.Brightness(photo).enhance(0.8 + 0.4 * torch.rand(()).item())
        return PixelCaptioner.transform(photo), captions
