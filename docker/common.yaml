# What the other Compose files extend.
services:
  confined:
    image: hedgerow:${TORCH:-cpu}
    pull_policy: never
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  member:
    extends: confined
    command: [deploy, start, /bundle]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, hedgerow, deploy, status, /bundle]
      interval: 30s
      timeout: 20s
      start_period: 90s
