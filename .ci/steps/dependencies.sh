#!/usr/bin/env bash
# Checks the dependencies' licences and sources, and that a crate compiles only those that it should.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/environment
source .ci/environment

cargo-deny --locked --workspace check --hide-inclusion-graph licenses bans sources

# lacks PATTERN SELECTION...: nothing that the selection compiles has a name that matches.
lacks() {
    local tree
    tree=$(cargo tree --locked --edges normal,build --prefix none "${@:2}")
    if grep -E "^($1) " <<<"$tree"; then
        echo "error: ${*:2} must not compile the above" >&2
        exit 1
    fi
}
clients='lapin|rdkafka|sqlx-mysql|sqlx-postgres|rustls'
lacks "$clients|sqlx|tokio" -p messaging-core -p messaging-ports --all-features
lacks "$clients|sqlx" -p messaging-runtime -p messaging-conformance --all-features
lacks "$clients" -p messaging-connect -p messaging-sql -p messaging-outbox -p messaging-saga -p messaging-admin \
    --no-default-features --features sqlite
