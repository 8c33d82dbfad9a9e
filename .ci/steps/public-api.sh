#!/usr/bin/env bash
# Holds the public API of core and ports to the baselines in crates/api-baseline. With --update, writes them anew.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/environment
source .ci/environment

baselines=crates/api-baseline
work=$PWD/target/public-api
if ! nightly=$(RUSTUP_AUTO_INSTALL=0 rustup run "$MESSAGING_NIGHTLY" rustc --version 2>/dev/null); then
    echo "skipped: the toolchain $MESSAGING_NIGHTLY is not installed"
    exit 0
fi
cargo build --quiet --locked -p api-baseline

# list CHECKOUT FOLDER: writes core.txt and ports.txt.
list() {
    local crate status
    mkdir -p "$2"
    rm -f "$work"/doc/*.json
    RUSTDOCFLAGS='-Z unstable-options --output-format json --cap-lints allow' rustup run "$MESSAGING_NIGHTLY" \
        cargo doc --quiet --locked --no-deps --all-features -p messaging-core -p messaging-ports \
        --manifest-path "$1/Cargo.toml" --target-dir "$work"
    for crate in core ports; do
        status=0
        cargo run --quiet --locked -p api-baseline -- "$work/doc/messaging_$crate.json" >"$2/$crate.txt" || status=$?
        if [ "$status" = 3 ]; then
            echo "skipped: cannot read what $nightly writes; set MESSAGING_NIGHTLY to another toolchain"
            exit 0
        fi
        [ "$status" = 0 ] || exit "$status"
    done
}
matches() { diff -u "$1/core.txt" "$work/now/core.txt" && diff -u "$1/ports.txt" "$work/now/ports.txt"; }

list . "$work/now"
if [ "${1:-}" = --update ]; then
    cp "$work"/now/*.txt "$baselines"
    echo "$nightly" >"$baselines/toolchain.txt"
    exit 0
fi

expected=$baselines
if ! matches "$expected" >/dev/null && [ "$nightly" != "$(cat "$baselines/toolchain.txt")" ]; then
    # Another nightly may word the same API differently, so let it list the baselines' own commit too.
    expected=$work/then
    rm -rf "$work/checkout"
    mkdir "$work/checkout"
    git archive "$(git log -1 --format=%H -- "$baselines/*.txt")" | tar -xm -C "$work/checkout"
    list "$work/checkout" "$expected"
fi
if ! matches "$expected"; then
    echo "error: the public API has changed. If that is meant, run .ci/steps/public-api.sh --update" >&2
    exit 1
fi
