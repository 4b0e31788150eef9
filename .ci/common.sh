# Sourced by each script here.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root="$PWD"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

# Or every process that a test starts would compile sympy and symtrace anew.
unset PYTHONDONTWRITEBYTECODE

# A test that hangs fails, with the stack of every thread.
export PYTEST_ADDOPTS="-o faulthandler_timeout=180 -o faulthandler_exit_on_timeout=true"

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# install ENVIRONMENT [pip arguments]. Byte-compiling modules that no test imports would take most of the time.
install() { "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "${@:2}"; }
