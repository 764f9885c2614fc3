"""The names that the top of the package offers."""

from capblocks._version import __version__
from capblocks.blocks.adaptive_attention import SigsoftmaxAdaptiveAttention
from capblocks.blocks.aoa import AoABlock
from capblocks.blocks.aoa_attention import AoAAttention
from capblocks.blocks.aoa_decoder import AoADecoder
from capblocks.blocks.aoa_multihead import AoAMultiheadAttention
from capblocks.blocks.attention import Attended, Attention
from capblocks.blocks.co_attention import CoAttention
from capblocks.blocks.conversion import add_aoa
from capblocks.blocks.embedding_network import VisualSemanticEmbedding
from capblocks.blocks.gru_gelu_decoder import GRUGELUDecoder
from capblocks.blocks.refiner import MultiHeadRefiner
from capblocks.blocks.region_attention import BilinearRegionAttention
from capblocks.blocks.relation_attention import BilinearRelationAttention
from capblocks.blocks.triplet_encoder import TripletEncoder
from capblocks.decoding.attention import AttentiveCaptioner
from capblocks.decoding.beam import beam_search
from capblocks.decoding.constraints import Constraints
from capblocks.decoding.ensemble import Ensemble
from capblocks.decoding.protocol import Captioner, Decoded
from capblocks.decoding.stepwise import greedy, sample
from capblocks.decoding.teacher_forcing import teacher_force
from capblocks.losses.attention import AttentionLoss
from capblocks.losses.cross_entropy import MaskedCrossEntropy
from capblocks.losses.grpo import GRPOLoss, group_advantages
from capblocks.losses.hinge import HingeVSELoss
from capblocks.losses.scst import SCSTLoss
from capblocks.ops import recurrence, sigsoftmax
from capblocks.rewards.cider import CiderDReward
from capblocks.rewards.embedding import EmbeddingReward
from capblocks.rewards.multi_modal import MultiModalReward
from capblocks.rewards.protocol import Reward
from capblocks.rewards.text import TextReward
from capblocks.text import Vocabulary
from capblocks.tokens import BOS, EOS, PAD, UNK, caption_mask
from capblocks.tuned.replay import CudaGraphed

__all__ = [
    "BOS",
    "EOS",
    "PAD",
    "UNK",
    "AoAAttention",
    "AoABlock",
    "AoADecoder",
    "AoAMultiheadAttention",
    "Attended",
    "Attention",
    "AttentionLoss",
    "AttentiveCaptioner",
    "BilinearRegionAttention",
    "BilinearRelationAttention",
    "Captioner",
    "CiderDReward",
    "CoAttention",
    "Constraints",
    "CudaGraphed",
    "Decoded",
    "EmbeddingReward",
    "Ensemble",
    "GRPOLoss",
    "GRUGELUDecoder",
    "HingeVSELoss",
    "MaskedCrossEntropy",
    "MultiHeadRefiner",
    "MultiModalReward",
    "Reward",
    "SCSTLoss",
    "SigsoftmaxAdaptiveAttention",
    "TextReward",
    "TripletEncoder",
    "VisualSemanticEmbedding",
    "Vocabulary",
    "__version__",
    "add_aoa",
    "beam_search",
    "caption_mask",
    "greedy",
    "group_advantages",
    "recurrence",
    "sample",
    "sigsoftmax",
    "teacher_force",
]
