"""Train the first paper's embedding network, save it, and use it as a reward."""

import torch

from capblocks import EmbeddingReward, HingeVSELoss, VisualSemanticEmbedding

# Yours go here: 16 images of 36 regions, with 5 captions each as ids.
features, captions = torch.randn(16, 36, 128), torch.randint(4, 100, (16, 5, 8))

network = VisualSemanticEmbedding(vocab_size=100, feature_dim=128, dim=64)
network.standardize_like(features.mean(1))
optimizer, hinge = torch.optim.Adam(network.parameters(), 3e-3), HingeVSELoss()
for _ in range(30):
    optimizer.zero_grad()
    hinge(*network(features, captions)).backward()
    optimizer.step()
network.save_pretrained("embedding")
reward = EmbeddingReward(VisualSemanticEmbedding.from_pretrained("embedding"))
print(reward(captions, features).mean(), reward(captions.roll(1, 0), features).mean())
