#!/usr/bin/env bash
# Installs the committed project outside the checkout, from a wheel and from a git URL, and uses it there.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv environment
pip=(environment/bin/python -m pip --quiet)
"${pip[@]}" wheel --no-deps --wheel-dir wheels "$project"

# On Alpine every dependency must come as a wheel for musl, since there is no compiler.
for machine in x86_64 aarch64; do
  cp "$project/constraints/fast.txt" pins.txt
  if [[ $machine == aarch64 ]]; then
    # pip reads markers for this machine, and not for --platform.
    sed -i -E 's/^(tree-sitter(-bash)?)==.*/\1<0.24/' pins.txt
  fi
  "${pip[@]}" install --dry-run --only-binary=:all: --target alpine --constraint pins.txt \
    --platform "musllinux_1_2_$machine" --platform "musllinux_1_1_$machine" wheels/*.whl
  echo "Installs on Alpine for $machine"
done

for source in wheels/*.whl "git+file://$project"; do
  "${pip[@]}" install --constraint "$project/constraints/fast.txt" "$source"
  rm -rf dataset dataset-fixed
  cp -r "$project/examples/logbook" dataset
  status=0
  environment/bin/audit scan dataset/ >/dev/null || status=$?
  test "$status" -eq 1
  environment/bin/audit fix --strategy chunk >/dev/null
  environment/bin/audit scan dataset-fixed >/dev/null
  grep -q "no row exceeds these limits" audit-report/report.html
  "${pip[@]}" uninstall --yes dataset-audit
  echo "Works when installed from ${source%%:*}"
done
