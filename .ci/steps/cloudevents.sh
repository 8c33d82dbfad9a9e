#!/usr/bin/env bash
# Holds `messaging envelope` to the verdicts of a folder of sample events, if one lies beside the project.
set -euo pipefail
cd "$(dirname "$0")/../.."

export CLOUDEVENTS_SAMPLES=${CLOUDEVENTS_SAMPLES:-$PWD/../shared/cloudevents}
if [ ! -d "$CLOUDEVENTS_SAMPLES" ]; then
    echo "skipped: no sample events at $CLOUDEVENTS_SAMPLES"
    exit 0
fi
# The selection and features of the main test run, so that nothing is built again.
cargo test --locked --test cli -- --ignored sample_files
