"""The identity network, which maps face crops of one person to embeddings with similar directions."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dms_training.networks.layers import Bottleneck, Standardize, make_conv
from edge.perception.embedding import EMBEDDING_LENGTH

CROP_PX = 64
IDENTITY_CROP_MARGIN = 1.05  # The crop is tight, so that few of its pixels are background.


class IdentityNet(nn.Module):
    """Maps grey crops, any number per row, to one `embedding` each.

    If `subject_count` is positive, it also returns the `cosines` to each subject's learned center, for the loss.
    It favors full convolutions and a dense layer, which converge faster than depthwise ones.
    """

    crop_px = CROP_PX

    def __init__(self, subject_count: int = 0) -> None:
        super().__init__()
        self.standardize = Standardize()
        self.body = nn.Sequential(
            make_conv(1, 24, 5, 2),
            make_conv(24, 40, 3, 2),
            Bottleneck(40, 40, 2),
            make_conv(40, 64, 3, 2),
            *(Bottleneck(64, 64, 2) for _ in range(2)),
            make_conv(64, 80, 3, 2),
            make_conv(80, 32),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, EMBEDDING_LENGTH, bias=False),
            nn.BatchNorm1d(EMBEDDING_LENGTH),
        )
        # `scaffold` holds the training-only parameters, which a finished checkpoint omits.
        self.scaffold = nn.ParameterDict()
        if subject_count:
            self.scaffold["centres_out"] = torch.randn(subject_count, EMBEDDING_LENGTH) / 10

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        embedding = self.body(self.standardize(crops.reshape(-1, 1, CROP_PX, CROP_PX)))
        if not self.scaffold:
            return {"embedding": embedding}
        return {"embedding": embedding, "cosines": normalize(embedding) @ normalize(self.scaffold["centres_out"]).T}
