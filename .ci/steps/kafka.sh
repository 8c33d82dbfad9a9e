#!/usr/bin/env bash
# Tests the Kafka transport, which is outside the default members, and the orders example and the command on it.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/environment
source .ci/environment

nisshi=$MESSAGING_CI_TOOLS/nisshi
if [ ! -x "$nisshi/bin/nisshi" ]; then
    # It needs Rust 1.96 or later, and about seven minutes on two cores. With `libsql` its data survives a kill.
    CARGO_PROFILE_DEV_DEBUG=false cargo "+$MESSAGING_NIGHTLY" install nisshi --version 0.8.1 --locked --debug \
        --no-default-features --features dynostore,libsql --root "$nisshi"
fi
export PATH=$nisshi/bin:$PATH

# One selection of packages and features, so that librdkafka is built once and little else again.
run() { cargo test --locked --workspace --features orders/kafka,messaging-cli/kafka,soak/kafka "$@"; }
run --lib -- consumer::checkpoint:: consumer::cursor:: consumer::ledger:: endpoint:: names::tests:: spread::
run --doc -- messaging-kafka
run --test kafka
run --test orders -- kafka
run --test operating -- kafka::
run --test transports -- kafka::
