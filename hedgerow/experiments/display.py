"""What a user sees of a run: a heading, its progress, and a summary."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from hedgerow.experiments.config import Config
from hedgerow.experiments.tally import Tally, refused_of
from hedgerow.tasks.shifts import SHIFTS

_MAX_NAMED = 40
_MAX_GROUPS = 10


class Display:
    def __init__(self) -> None:
        # Paths and clients' errors are printed, so nothing may be read as markup.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def heading(self, config: Config) -> None:
        attackers = len(config.attackers())
        if config.sites:
            setting = f"the sites' data ({config.model.name}): {config.clients} sites"
        else:
            model = f"{config.model.name}, {config.task().device}"
            setting = f"{config.data.name} ({model}): {config.clients} clients"
        if attackers:
            setting += f", {attackers} attacking with {config.attack.name}"
        elif config.knows_attackers:
            setting += ", none attacking"
        self._console.print(f"{config.defense.name} on {setting}", style="bold")
        if caveat := config.caveat():
            self._console.print(f"note: {caveat}", style="yellow")

    @contextmanager
    def progress(self, done: int, rounds: int) -> Iterator[Callable[[Mapping[str, Any]], None]]:
        """Yield a function that shows a round: on a bar in a terminal, or else as a line."""
        live = self._console.is_terminal
        columns = [
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
        ]
        with Progress("round", *columns, console=self._console, disable=not live) as bar:
            task = bar.add_task("", total=rounds, completed=done)

            def show(line: Mapping[str, Any]) -> None:
                refused, asked = refused_of(line)
                state = f"accuracy {_rate(line['accuracy'])}  refused {refused} of {asked}"
                bar.update(task, completed=line["round"], description=state)
                if not live:
                    self._console.print(f"round {line['round']}/{rounds}  {state}")
                if line.get("stand_in"):
                    self._console.print(
                        f"round {line['round']}: probes told nothing, so {line['stand_in']} judged",
                        style="yellow",
                    )
                if refused == asked:
                    self._console.print(
                        f"round {line['round']}: NOBODY WAS ADMITTED", style="bold red"
                    )

            yield show

    def summary(self, tally: Tally, folder: Path) -> None:
        scores = tally.summary()
        accuracy, tpr, fpr = (_rate(scores[key]) for key in ("accuracy", "tpr", "fpr"))
        say = self._console.print
        say(
            f"\naccuracy  {accuracy} after {tally.rounds} rounds in {tally.seconds:.1f} s",
            style="bold",
        )
        if "disagreement" in scores:
            say(f"worst     {_rate(scores['worst_accuracy'])} at any honest node")
            say(f"spread    {scores['disagreement']:.3g} RMS distance from their mean model")
        if "accuracy_l2" in scores:
            shifted = [f"{scores[f'accuracy_{s}']:.3f} under {s.replace('_', ' ')}" for s in SHIFTS]
            say(f"shifted   {', '.join(shifted)}")
        if "backdoor_accuracy" in scores:
            say(f"backdoor  {scores['backdoor_accuracy']:.3f} of triggered images are misled")
        if tally.attackers:
            say(f"TPR       {tpr} of attackers' updates were refused")
        if tally.attackers is not None:
            say(f"FPR       {fpr} of honest updates were refused")
        if tally.idle_rounds:
            say(f"idle      {tally.idle_rounds} rounds admitted nobody", style="bold red")
        for text in _refusals(tally):
            say(f"refused   {text}")
        say(f"folder    {folder}")


def _rate(value: float | None) -> str:
    return "  n/a" if value is None else f"{value:.3f}"


def _refusals(tally: Tally) -> list[str]:
    """Describe the refused clients, grouped by role and by their most frequent reason."""
    groups = defaultdict(list)
    for client, reasons in sorted(tally.reasons.items()):
        role = "sites"
        if tally.attackers is not None:
            role = "attackers" if client in tally.attackers else "honest"
        groups[role, reasons.most_common(1)[0][0]].append(client)
    texts = []
    for (role, reason), clients in sorted(groups.items()):
        refusals = sum(tally.reasons[client].total() for client in clients)
        requests = sum(tally.asked[client] for client in clients)
        labels = [tally.names[client] if tally.names else str(client) for client in clients]
        names = ", ".join(_shortened(labels, _MAX_NAMED))
        texts.append(f"{role} {names} ({refusals} of {requests} updates): {reason}")
    return _shortened(texts, _MAX_GROUPS) or ["nobody"]


def _shortened(items: list[str], limit: int) -> list[str]:
    return items if len(items) <= limit else [*items[:limit], f"and {len(items) - limit} more"]
