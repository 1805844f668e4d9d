#!/bin/sh
# Fills the volumes of compose.yaml, which are mounted under $1, the first time that it starts.
set -eu
volumes=$1
[ ! -e "$volumes/server/.filled" ] || exit 0

made=$(mktemp -d)
trap 'rm -rf "$made"' EXIT
sites="0 1 2 3 4"
set --
for i in $sites; do set -- "$@" --site "site-$i=site-$i:9444"; done
hedgerow deploy init "$made" --address server:9443 "$@"

for i in $sites; do
  hedgerow deploy set "$made/sites/site-$i" data.name=digits "share=$i/5" \
    'allow-attacks=["sign-flip"]'
  cp -a "$made/sites/site-$i/." "$volumes/site-$i"
done
cp -a "$made/server/." "$volumes/server"
touch "$volumes/server/.filled"
