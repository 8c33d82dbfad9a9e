#!/usr/bin/env bash
# Checks the published crates with no feature, and then with each feature alone. Usage: features.sh [--apart]
set -euo pipefail
cd "$(dirname "$0")/../.."

published=$(cargo metadata --locked --no-deps --format-version 1 | jq '[.packages[] | select(.publish != [])]')
check() {
    echo "[${SECONDS}s] ${1:-no feature}"
    cargo check --quiet --locked --no-default-features --features "$@"
}

# Each crate by itself, so that none leans on a feature that another turns on. It builds librdkafka three times.
if [ "${1:-}" = --apart ]; then
    jq -r '.[] | .name + " " + ("", (.features | keys - ["default"] | .[]))' <<<"$published" |
        while read -r package feature; do check "${feature:+$package/$feature}" --package="$package"; done
    exit
fi

# Each pass takes all libraries, so that their dependencies are checked once. That leaves out the command, which turns
# most features on, and Kafka, whose features only choose how librdkafka is built.
libraries=$(jq 'map(select(.name != "messaging-cli" and .name != "messaging-kafka"))' <<<"$published")
mapfile -t packages < <(jq -r '.[] | "--package=" + .name' <<<"$libraries")
mapfile -t features < <(jq -r '[.[].features | keys[]] | unique - ["default", "kafka"] | .[]' <<<"$libraries")
for feature in '' "${features[@]}"; do
    check "$feature" "${packages[@]}"
done
