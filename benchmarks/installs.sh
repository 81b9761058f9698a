#!/usr/bin/env bash
# Installs the committed tree from a wheel, from a git URL and from environment.yml, and runs the
# starter analysis with each, outside the checkout. Needs uv, micromamba and an activated .venv.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$(python -c 'import sys; print(sys._base_executable)')
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone -q "$checkout" clone

uv build -q --wheel clone -o dist
for name in wheel git; do uv venv -q --python "$python" $name; done
uv pip install -q --compile-bytecode --python wheel "$(echo dist/*.whl)[htcondor]"
uv pip install -q --compile-bytecode --python git "git+file://$checkout"
(cd clone && micromamba create -q -y -p "$scratch/conda" -f environment.yml >../conda.log 2>&1) || { cat conda.log; exit 1; }
rm -rf clone

for name in wheel git conda; do
  echo "== $name"
  $name/bin/shardwise init "$name-analysis" >/dev/null
  $name/bin/shardwise run "$name-analysis/config.yaml" --config shards=2 2>&1 | tail -n 2
done
echo "== HTCondor, dry run"
wheel/bin/shardwise run wheel-analysis/config.yaml --profile htcondor --dry-run 2>&1 | grep 'resources:.*request_mem' | sort -u
