#!/usr/bin/env bash
# A CI step. It prints a report in Markdown, and fails unless the verdict is "pass".
# Usage: check.sh SNAPSHOT NAMESPACE COMMAND...   where the command prints the manifests, as `helm template` does.
set -euo pipefail
snapshot=$1 namespace=$2
shift 2
"$@" | berth check -f "$snapshot" -n "$namespace" -f - -o markdown
