# A server and five sites on one machine. Each site holds a fifth of the digits, and sees only its
# own bundle. No port is published.
name: hedgerow-demo

x-site: &site
  extends: {file: common.yaml, service: member}
  depends_on:
    server: {condition: service_healthy}

services:
  bundles:
    extends: {file: common.yaml, service: confined}
    entrypoint: [sh, /make-bundles.sh, /demo]
    network_mode: none
    volumes:
      - ./make-bundles.sh:/make-bundles.sh:ro
      - server:/demo/server
      - site-0:/demo/site-0
      - site-1:/demo/site-1
      - site-2:/demo/site-2
      - site-3:/demo/site-3
      - site-4:/demo/site-4

  server:
    extends: {file: common.yaml, service: member}
    depends_on:
      bundles: {condition: service_completed_successfully}
    volumes: ["server:/bundle", "runs:/runs"]

  site-0: {<<: *site, volumes: ["site-0:/bundle"]}
  site-1: {<<: *site, volumes: ["site-1:/bundle"]}
  site-2: {<<: *site, volumes: ["site-2:/bundle"]}
  site-3: {<<: *site, volumes: ["site-3:/bundle"]}
  site-4: {<<: *site, volumes: ["site-4:/bundle"]}

volumes:
  runs:
  server:
  site-0:
  site-1:
  site-2:
  site-3:
  site-4:
