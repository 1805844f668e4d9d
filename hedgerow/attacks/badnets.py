from pydantic import Field, PositiveFloat

from hedgerow.attacks.backdoor import Backdoor
from hedgerow.late import Tensor


class BadNets(Backdoor):
    """A white corner patch as a backdoor, with model replacement (Bagdasaryan et al., 2020)."""

    name = "badnets"
    rate: float = Field(0.32, gt=0, le=1)
    factor: PositiveFloat | None = None

    def stamp(self, images: Tensor) -> Tensor:
        side = min(5, min(images.shape[-2:]) // 4)
        stamped = images.clone()
        stamped[..., -side:, -side:] = 1
        return stamped
