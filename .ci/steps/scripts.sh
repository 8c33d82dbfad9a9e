#!/usr/bin/env bash
# Lints the workflow and the shell scripts, and lints and type-checks the Python ones.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=.ci/environment
source .ci/environment

actionlint

scripts() { git ls-files "*.$1"; git grep -lE "^#!/usr/bin/env $2\$" -- ":!*.$1" ':!*.md'; }

mapfile -t shell < <(scripts sh bash)
shellcheck -x "${shell[@]}"

mapfile -t python < <(scripts py python3)
"$MESSAGING_TEST_PYTHON" -m ruff check --line-length 120 "${python[@]}"
for script in "${python[@]}"; do
    "$MESSAGING_TEST_PYTHON" -m mypy --strict --cache-dir target/mypy "$script"
done
