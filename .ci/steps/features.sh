#!/usr/bin/env bash
# Checks the published libraries with no feature, and then with each feature alone.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Each pass takes them all, so that their dependencies are checked once. That leaves out the command, which turns most
# features on, and Kafka, whose features only choose how librdkafka is built.
libraries=$(cargo metadata --locked --no-deps --format-version 1 |
    jq '[.packages[] | select(.publish != [] and .name != "messaging-cli" and .name != "messaging-kafka")]')
mapfile -t packages < <(jq -r '.[] | "--package=" + .name' <<<"$libraries")
mapfile -t features < <(jq -r '[.[].features | keys[]] | unique - ["default", "kafka"] | .[]' <<<"$libraries")

for feature in '' "${features[@]}"; do
    echo "[${SECONDS}s] feature: ${feature:-none}"
    cargo check --quiet --locked "${packages[@]}" --no-default-features --features "$feature"
done
