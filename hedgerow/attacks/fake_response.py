from pydantic import Field

from hedgerow.attacks.base import View
from hedgerow.attacks.ipm import Ipm
from hedgerow.late import Tensor


class FakeResponse(Ipm):
    """IPM plus a trace of weight decay, which answers a probe as training would, without any."""

    name = "fake-response"
    decay: float = Field(0.001, gt=0, lt=1)

    def __call__(self, view: View) -> Tensor:
        return super().__call__(view).sub(view.sent, alpha=self.decay)
