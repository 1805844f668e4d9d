"""Who talks to whom in gossip, and how much each neighbour counts."""
