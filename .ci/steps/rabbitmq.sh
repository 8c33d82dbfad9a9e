#!/usr/bin/env bash
# Repeats the RabbitMQ transport's tests and the orders example's kills on 4.x, from conda-forge.
# The main test run covers Debian's release.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/environment
source .ci/environment

export TEST_RABBITMQ4_HOME=${TEST_RABBITMQ4_HOME:-$MESSAGING_CI_TOOLS/rabbitmq4}
if [ ! -d "$TEST_RABBITMQ4_HOME/lib/rabbitmq" ]; then
    micromamba create --yes --quiet --prefix "$TEST_RABBITMQ4_HOME" --channel conda-forge 'rabbitmq-server=4.2'
fi
# The selection of the main test run, so that nothing is built again.
cargo test --locked --test rabbitmq -- four::
cargo test --locked --test orders -- rabbitmq_four
