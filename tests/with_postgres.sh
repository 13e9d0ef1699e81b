#!/bin/sh
# Runs a command with HUB_TEST_POSTGRES naming a scratch PostgreSQL server on loopback.
set -eu
PATH=$PATH:$(find /usr/lib/postgresql -maxdepth 2 -name bin 2>/dev/null | sort -V | tail -n 1)
command -v initdb >/dev/null || { echo "Install PostgreSQL's server first." >&2; exit 1; }

data=$(mktemp -d)
# PostgreSQL refuses to run as root.
if [ "$(id -u)" = 0 ]; then
    chown nobody "$data"
    server() { (cd / && setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"); }
else
    server() { "$@"; }
fi
trap 'server pg_ctl --silent -D "$data" -m immediate stop; rm -rf "$data"' EXIT

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
server initdb -D "$data" --username=carnet --auth=trust --encoding=UTF8 --no-locale --no-sync \
    >/dev/null
server pg_ctl --silent -D "$data" -l "$data/log" -o "-h 127.0.0.1 -p $port -k $data" start
HUB_TEST_POSTGRES=postgresql://carnet@127.0.0.1:$port "$@"
