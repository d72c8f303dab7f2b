"""The eye network."""

from torch import Tensor, nn

from dms_training.networks.layers import OutputLinear, Standardize, make_conv, make_separable_conv

CROP_PX = 32


class EyeNet(nn.Module):
    """Maps a grey eye crop to `state`: a closure logit, a visibility logit, and the iris center in crop units."""

    crop_px = CROP_PX

    def __init__(self) -> None:
        super().__init__()
        self.standardize = Standardize()
        self.body = nn.Sequential(
            make_conv(1, 16, 5, 2),
            make_separable_conv(16, 32),
            make_separable_conv(32, 48, 2),
            make_separable_conv(48, 48),
            make_separable_conv(48, 64, 2),
            make_separable_conv(64, 32),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, 64),
            nn.ReLU(),
        )
        self.state_out = OutputLinear(64, 4)

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        return {"state": self.state_out(self.body(self.standardize(crops)))}
