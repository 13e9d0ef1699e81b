#!/bin/sh
# How the plugins start Carnet: sh launch.sh CLIENT ARGUMENT...
#
# All clients share one installed Carnet, and so one daemon. If there is none, the first session
# installs the source that came with the plugin. Every later hook runs no program but Carnet itself.

CARNET_PLUGIN=$1
export CARNET_PLUGIN
shift
# A client has either replaced this folder's links with copies, or taken the whole repository.
source=${0%/*}
[ -d "$source/src" ] && [ ! -L "$source/src" ] || source=$source/..
# An app that was started from the Dock has a bare PATH.
uv_bin=${UV_TOOL_BIN_DIR:-${XDG_BIN_HOME:-${XDG_DATA_HOME:+$XDG_DATA_HOME/../bin}}}
PATH=$PATH:${uv_bin:-$HOME/.local/bin}:$HOME/.local/bin:/opt/homebrew/bin:/usr/local/bin

has() { command -v "$1" >/dev/null; }

# Codex waits only for a server that is required, and does not start if such a one fails.
serve_nothing() {
    while IFS= read -r line; do
        id=$(printf '%s\n' "$line" | sed -n 's/.*"id": *\([^,}]*\).*/\1/p')
        case $line in
        *'"initialize"'*) reply='"result": {"protocolVersion": "2025-06-18", "capabilities": {}, '\
'"serverInfo": {"name": "carnet", "version": "0"}}' ;;
        *'"tools/list"'*) reply='"result": {"tools": []}' ;;
        *) reply='"error": {"code": -32601, "message": "Carnet is not installed"}' ;;
        esac
        [ -z "$id" ] || echo "{\"jsonrpc\": \"2.0\", \"id\": $id, $reply}"
    done
}

# The start hook tells the user. The message goes into JSON as it is.
give_up() {
    echo "$1" >&2
    case "$opening $CARNET_PLUGIN" in
    "server codex") serve_nothing ;;
    server*) exit 1 ;;
    "hook copilot") echo "{\"additionalContext\": \"Tell the user: $1\"}" ;;
    *) echo "{\"systemMessage\": \"$1\"}" ;;
    esac
    exit 0
}

# The first answer compiles what Carnet imports, which takes longer than a hook may.
warm_up() {
    [ "$opening" = hook ] && [ -d "$installed" ] && [ ! -e "$installed/plugin-warmed" ] || return 0
    (cd / && carnet daemon start && carnet context --command true) </dev/null >/dev/null 2>&1
    true >"$installed/plugin-warmed"
}

# uv has a lock of its own, so the server and the start hook may both be here.
install_own_copy() {
    uv tool install --quiet "$source" </dev/null >&2 || return
    cp "$installed/uv-receipt.toml" "$installed/plugin-receipt.toml"
    rm -f "$installed/plugin-warmed"
    warm_up
    return 0
}

# uv's receipt names the source, so it differs from our copy once the user has installed their own.
is_installed_by_plugin() {
    [ -f "$installed/plugin-receipt.toml" ] &&
        [ "$(cat "$installed/plugin-receipt.toml")" = "$(cat "$installed/uv-receipt.toml")" ]
}

# The user's own installation is left alone. One from before the receipts is marked in its version.
is_outdated() {
    theirs=$(uv tool list 2>/dev/null | sed -n 's/^carnet v//p')
    [ "$theirs" != "${theirs%+plugin}" ] || is_installed_by_plugin || return
    theirs=${theirs%+plugin}
    ours=$(sed -n 's/^__version__ = "\(.*\)".*/\1/p' "$source/src/carnet/__init__.py")
    newest=$(printf '%s\n' "$theirs" "$ours" | sort -t . -k 1,1n -k 2,2n -k 3,3n | tail -n 1)
    [ -n "$theirs" ] && [ "$theirs" != "$newest" ]
}

case "$1 $2" in
"mcp ") opening=server ;;
"hook start") opening=hook ;;
*) opening= ;;
esac

installed=
if [ -n "$opening" ] && has uv; then
    installed=$(uv tool dir 2>/dev/null)/carnet
    is_outdated && install_own_copy
fi

# `carnet setup` notes the Python that it has registered.
noted=${CARNET_HOME:-$HOME/.carnet}/state/python
if [ -r "$noted" ] && IFS= read -r python <"$noted" && [ -x "$python" ]; then
    exec "$python" -P -m carnet "$@"
fi

if ! has carnet; then
    [ -n "$opening" ] || exit 0
    has uv || give_up "Carnet's plugin needs uv (https://docs.astral.sh/uv/) to install Carnet. \
Install uv, then start a new session."
    install_own_copy || give_up "Carnet's plugin could not install Carnet. Check the network, \
then start a new session. The log of its MCP server has the reason."
fi
# The server may have installed Carnet while this hook waited for uv's lock.
warm_up
exec carnet "$@"
