#!/usr/bin/env bash
# Lints our side of the benchmarks, which uses the API from outside the workspace. It runs none of them.
set -euo pipefail
cd "$(dirname "$0")/../.."

for manifest in bench/*/Cargo.toml fuzz/Cargo.toml; do
    cargo fmt --check --manifest-path "$manifest"
done
cargo clippy --locked --keep-going --manifest-path bench/ours/Cargo.toml --features sweep --target-dir target -- -D warnings
