# Laid over compose.site.yaml: lets gossip neighbours reach the site.
services:
  site:
    ports: ["${PORT:-9444}:${PORT:-9444}"]
