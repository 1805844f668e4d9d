"""What a run's clients are called, where they are more than numbers."""

from hedgerow.experiments.config import Config, GossipConfig
from hedgerow.tasks.data import owner_names


def client_names(config: Config) -> list[str]:
    """By client id: the real sites, or the owners that a column or folder names. Else empty."""
    if config.sites is not None or config.data.partition != "given":
        return config.site_names
    owners = iter(owner_names(config.data))
    dataless = config.attackers() if isinstance(config, GossipConfig) else ()
    return [f"node {c}" if c in dataless else next(owners) for c in range(config.clients)]
