#!/usr/bin/env bash
# Install from a `wheel` or a local `git` URL into a clean environment, and run a study there.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
place="$(mktemp -d)"
trap 'rm -rf "$place"' EXIT

case "${1:-}" in
  wheel)
    "$checkout/.venv/bin/python" -m build --outdir "$place/dist" "$checkout" >"$place/build.log"
    source="$(echo "$place"/dist/*.whl)"
    ;;
  git) source="git+file://$checkout" ;;
  *) echo "usage: $0 wheel|git" >&2 && exit 2 ;;
esac

cd "$place"
"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$source"
ARITHLENS_CACHE="$place/cache" env/bin/probe sign --subset 0-5 --template 1 --out run
grep -q explorer-data run/report.html
ls env/lib/*/site-packages/arithlens/py.typed
