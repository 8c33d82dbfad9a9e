#!/usr/bin/env bash
# Tests the Kafka transport, which is outside the default members, on Nisshi and with Python's clients.
set -euo pipefail
cd "$(dirname "$0")/../.."

tools=${MESSAGING_CI_TOOLS:-/opt/messaging-ci}
if [ ! -x "$tools/nisshi/bin/nisshi" ]; then
    # It needs Rust 1.96 or later, and about seven minutes on two cores. With `libsql` its data survives a kill.
    CARGO_PROFILE_DEV_DEBUG=false cargo +nightly install nisshi --version 0.8.1 --locked --debug \
        --no-default-features --features dynostore,libsql --root "$tools/nisshi"
fi
export PATH=$tools/nisshi/bin:$PATH

export MESSAGING_TEST_PYTHON=${MESSAGING_TEST_PYTHON:-$tools/python/bin/python}
[ -x "$MESSAGING_TEST_PYTHON" ] || python3 -m venv "$tools/python"
"$MESSAGING_TEST_PYTHON" -m pip install --quiet cloudevents==2.2.0 confluent-kafka==2.16.2

cargo test --package messaging-kafka
