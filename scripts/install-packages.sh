#!/usr/bin/env bash
# Installs those of the given Debian packages that are missing, as root or through sudo.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt. Install what docs/building.md lists, then add --no-install." >&2
  exit 1
fi

missing=()
for package in "$@"; do
  if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
    missing+=("$package")
  fi
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
((EUID == 0)) || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null
