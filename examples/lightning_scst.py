"""Reinforce a captioner under Lightning: python examples/lightning_scst.py MODEL DATA."""

import sys

import lightning
import torch

from capblocks import GRPOLoss, TextReward, greedy, sample
from capblocks.data import PreparedDataset
from capblocks.integrations import CaptionScores
from capblocks.metrics import CiderD
from capblocks.models import CaptionModel


class Reinforced(lightning.LightningModule):
    def __init__(self, model, texts):
        super().__init__()
        self.model, self.loss, self.scores = model, GRPOLoss(), CaptionScores()
        self.reward = TextReward(CiderD(texts, count_endings=True), texts, model.vocabulary.decode)

    def training_step(self, batch):
        features, _, index = batch
        drawn = sample(self.model, features, samples=5, temperature=0.5)
        rewards = self.reward(drawn.tokens, index)
        self.log("reward", rewards.mean(), on_step=False, on_epoch=True, sync_dist=True)
        return self.loss(drawn.log_probs, rewards, mask=drawn.mask)

    def validation_step(self, batch):
        features, references, index = batch
        tokens = greedy(self.model, features).tokens[:, 0]
        self.scores.update(self.model.vocabulary.decode(tokens), references, ids=index)

    def on_validation_epoch_end(self):
        self.log_dict(self.scores.compute())
        self.scores.reset()

    def configure_optimizers(self):
        return torch.optim.Adam(self.model.parameters(), 1e-4)


def batches(split, **options):
    def collate(numbers):  # every image must have as many regions
        features = torch.stack([torch.tensor(split[n].features) for n in numbers]).float()
        return features, [split[n].captions for n in numbers], torch.tensor(numbers)

    return torch.utils.data.DataLoader(range(len(split)), 32, collate_fn=collate, **options)


def fine_tune(model, data, epochs=3, **settings):
    module = Reinforced(model, [example.captions for example in data["train"]])
    trainer = lightning.Trainer(max_epochs=epochs, default_root_dir="runs", **settings)
    trainer.validate(module, val := batches(data["val"]))
    trainer.fit(module, batches(data["train"], shuffle=True), val)
    return trainer.callback_metrics


if __name__ == "__main__":
    print(fine_tune(CaptionModel.from_pretrained(sys.argv[1]), PreparedDataset(sys.argv[2])))
