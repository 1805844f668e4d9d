import numpy as np
from pydantic import Field, PositiveFloat

from hedgerow.attacks.backdoor import Backdoor
from hedgerow.late import Tensor

_BLOCK = 32
# What adding one to both Cr and Cb adds to red, green and blue.
_CHROMA = (1.403, -0.714 - 0.344, 1.773)


class FTrojan(Backdoor):
    """A faint backdoor in two frequencies of each 32 x 32 block (Wang et al., 2022)."""

    name = "ftrojan"
    rate: float = Field(0.05, gt=0, le=1)
    magnitude: PositiveFloat = 30.0
    """On a scale of 0 to 255."""

    def stamp(self, images: Tensor) -> Tensor:
        from scipy.fft import idctn

        channels, height, width = images.shape[-3:]
        side = min(_BLOCK, height, width)
        spectrum = np.zeros((side, side))
        spectrum[side // 2 - 1, side // 2 - 1] = spectrum[-1, -1] = self.magnitude / 255
        # Every transform involved is linear, so the trigger is one additive pattern.
        tiles = np.tile(idctn(spectrum, norm="ortho"), (-(-height // side), -(-width // side)))
        colours = np.array(_CHROMA if channels == 3 else [1.0])
        return images + images.new_tensor(colours[:, None, None] * tiles[:height, :width])
