# One site of a federation across hosts.
name: hedgerow-site

services:
  site:
    extends: {file: common.yaml, service: member}
    user: ${OWNER:?set OWNER to the uid:gid that owns the bundle}
    volumes:
      - type: bind
        source: ${BUNDLE:?set BUNDLE to the absolute path of the site's bundle}
        target: /bundle
        bind: {create_host_path: false}
      - type: bind
        source: ${DATA:?set DATA to the absolute path of the site's data folder}
        target: /data
        read_only: true
        bind: {create_host_path: false}
