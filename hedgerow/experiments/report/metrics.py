"""The quantities that a report shows, and how each is written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    key: str
    """Its name in run folders and in CSV files."""
    label: str
    is_rate: bool = True
    higher_is_better: bool = True

    @property
    def spread_key(self) -> str:
        return f"{self.key}_sd"

    def digits(self, value: float) -> str:
        if self.is_rate:
            return f"{100 * value:.1f}"
        return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"

    def text(self, value: float) -> str:
        return self.digits(value) + ("%" if self.is_rate else "")


ACCURACY = Metric("accuracy", "Accuracy")
WORST_NODE = Metric("worst_accuracy", "Worst honest node")
BACKDOOR = Metric("backdoor_accuracy", "Backdoor success", higher_is_better=False)
TPR = Metric("tpr", "Attackers refused (TPR)")
FPR = Metric("fpr", "Honest refused (FPR)", higher_is_better=False)
SHIFTED = (
    Metric("accuracy_l1", "Accuracy under L1 shift"),
    Metric("accuracy_l1_mild", "Accuracy under mild L1 shift"),
    Metric("accuracy_l2", "Accuracy under L2 shift"),
)
SECONDS = Metric("seconds_per_round", "Seconds per round", False, False)
TRAFFIC = Metric("megabytes_per_round", "Megabytes per round", False, False)
LOSS = Metric("loss", "Loss", False, False)
DISAGREEMENT = Metric("disagreement", "Distance between honest nodes", False, False)
REFUSED = Metric("refused_share", "Share refused")

SCORES = (ACCURACY, WORST_NODE, BACKDOOR, TPR, FPR, *SHIFTED, SECONDS, TRAFFIC)
"""Those that sum up a run."""
METRICS = {metric.key: metric for metric in (*SCORES, LOSS, DISAGREEMENT, REFUSED)}
