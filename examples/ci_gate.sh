#!/bin/sh
# Fail a CI job when a block no longer meets its latency budget: ci_gate.sh [BUDGET]
set -u
budget=${1:-80ms}

splitplan partition --devices Pi3B+,Pi4B --fm 12x12 --bandwidth 160Mbit \
    --max-latency "$budget" --json > partition.json
status=$?
case $status in
    0) echo "Within $budget; the split is in partition.json." ;;
    1) echo "Over the budget of $budget." >&2 ;;
    *) echo "splitplan could not use its input." >&2 ;;
esac
exit $status
