#!/bin/sh
# A tour of Carnet in a scratch home, which is removed afterwards. `carnet` must be on the PATH.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset CARNET_PROJECT GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export CARNET_HOME="$scratch/home"
# The user's own git settings, such as signing or hooks, have no place in a scratch repository.
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1

say() { printf '\n# %s\n' "$1"; }

show() {
    printf '$'
    for word in "$@"; do
        case $word in
            *' '*) printf ' "%s"' "$word" ;;
            *) printf ' %s' "$word" ;;
        esac
    done
    printf '\n'
    "$@"
}

git init --quiet "$scratch/shop"
cd "$scratch/shop"
git -c user.name=Demo -c user.email=demo@example.com commit --quiet --allow-empty -m Start

say "In a repository called shop. The first run downloads a 95 MB embedding model."
show carnet remember "Deploys go through staging first"
show carnet remember "Reporting runs on MongoDB" --key reporting.database
show carnet remember "I prefer small commits with imperative subjects" --scope global

say "A fact changes. The same key supersedes the old value."
show carnet remember "Reporting runs on PostgreSQL, because finance needs joins" \
    --key reporting.database

git clone --quiet "$scratch/shop" "$scratch/second-clone"
cd "$scratch/second-clone"
say "A second clone is the same project. Ask in your own words."
show carnet recall "how do we release to production?" --limit 1
show carnet recall "which database is behind the reports?" --limit 1

say "It says when nothing fits, and marks a doubtful match as weak."
show carnet recall "which font is in the logo?"

cd "$scratch"
say "Outside the project, only global memories are visible."
show carnet list

say "Each memory is a Markdown file in a git repository."
cd "$CARNET_HOME/vault"
show cat global/preference/i-prefer-*.md
