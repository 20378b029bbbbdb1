#!/usr/bin/env bash
# usage: environment.sh NAME, which builds .venv-NAME from constraints/NAME.txt. `torch` comes first: the others use it.
set -euo pipefail
cd "$(dirname "$0")/../.."
name=$1 folder=.venv-$1 shared=$PWD/.venv-torch
pins=constraints/$name.txt

packages_of() { "$1/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))"; }

rm -rf "$folder"
if [[ $name == torch ]]; then
  "${PYTHON:-python3}" -m venv "$folder"
  # pip chooses the machine's build of torch. uv installs the trainers' many small packages in a fraction of pip's time.
  "$folder/bin/python" -m pip install --quiet --no-compile --constraint "$pins" torch av uv
  "$folder/bin/python" -m pip install --quiet --no-compile --constraint "$pins" --no-deps torchvision
  # Processors need only torchvision's Python half, and its compiled operators do not match a CPU build of torch.
  : >"$(packages_of "$folder")/torchvision/_meta_registrations.py"
  exit
fi

"${PYTHON:-python3}" -m venv --without-pip "$folder"
"$shared/bin/uv" pip install --quiet --python "$folder/bin/python" --no-deps --requirement "$pins"
packages=$(packages_of "$folder")
if [[ $name != mlx ]]; then
  packages_of "$shared" >"$packages/shared-torch.pth"
fi
if [[ $name == llamafactory ]]; then
  # It imports torchaudio at start-up. No build of that matches this torch, and text never uses it.
  mkdir "$packages/torchaudio"
  touch "$packages/torchaudio/__init__.py"
fi

# This proves the installation, and compiles just the files that are imported, which halves every later start.
AUDIT_SCRATCH=$(mktemp -d) AXOLOTL_DO_NOT_TRACK=1 PYTHONDONTWRITEBYTECODE='' "$folder/bin/python" -c "
import sys, types
sys.modules['audit'] = package = types.ModuleType('audit')
package.__path__ = ['audit']
import audit.trainers.inside.ask_$name"
