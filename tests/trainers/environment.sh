#!/usr/bin/env bash
# usage: environment.sh llamafactory|axolotl FOLDER
set -euo pipefail
pins=$(dirname "$0")/../../constraints/$1.txt
folder=$2

rm -rf "$folder"
"${PYTHON:-python3}" -m venv "$folder"
# pip chooses the machine's build of torch. uv installs the many small packages in a fraction of pip's time.
"$folder/bin/python" -m pip install --quiet --no-compile --constraint "$pins" torch uv
"$folder/bin/uv" pip install --quiet --python "$folder/bin/python" --no-deps --requirement "$pins"

if [[ $1 == llamafactory ]]; then
  # It imports torchaudio at start-up. No build of that matches this torch, and text never uses it.
  packages=$("$folder/bin/python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")
  mkdir "$packages/torchaudio"
  touch "$packages/torchaudio/__init__.py"
fi

# This proves the installation, and compiles just the files that are imported, which halves every later start.
AXOLOTL_DO_NOT_TRACK=1 PYTHONDONTWRITEBYTECODE='' "$folder/bin/python" "$(dirname "$0")/../../audit/trainers/inside/ask_$1.py"
