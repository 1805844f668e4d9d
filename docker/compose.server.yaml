# The server of a federation across hosts.
name: hedgerow-server

services:
  server:
    extends: {file: common.yaml, service: member}
    user: ${OWNER:?set OWNER to the uid:gid that owns the bundle}
    ports: ["${PORT:-9443}:${PORT:-9443}"]
    volumes:
      - type: bind
        source: ${BUNDLE:?set BUNDLE to the absolute path of the server's bundle}
        target: /bundle
        bind: {create_host_path: false}
      - type: bind
        source: ${RUNS:?set RUNS to the absolute path of a folder for runs}
        target: /runs
        bind: {create_host_path: false}
