#!/usr/bin/env bash
# Installs the Python package in each way that pip offers, into new environments outside the
# checkout, and uses it there.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/lib.sh"

need_compiler
need_packages binutils ccache git
use_python build scikit-build-core

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir tmp
unset PYTHONPATH
# pip builds under TMPDIR, so `work` is in every build path.
export TMPDIR=$work/tmp PIP_DISABLE_PIP_VERSION_CHECK=1
# Every route compiles the package anew, and most of that is the same each time.
export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_DIR=$work/ccache CCACHE_BASEDIR=$work

new_environment() {
  python -m venv --without-pip "$1"
}

pip_in() {
  local environment=$1
  shift
  python -m pip --python "$environment/bin/python" "$@"
}

# Builds the checkout with only what the environment `bare` has. It must fail, and say $1.
expect_advice() {
  local advice=$1
  shift
  if pip_in bare wheel --no-build-isolation --no-deps "$@" "$ROOT" >log 2>&1; then
    die "the build should have failed and said: $advice"
  fi
  # CMake wraps its messages.
  if [[ $(tr -s ' \n' ' ' <log) != *"$advice"* ]]; then
    cat log >&2
    die "the build failed without saying: $advice"
  fi
}

lend_to_bare() {
  local package folder
  for package in "$@"; do
    folder=$(python -c "import importlib.util as u; print(u.find_spec('$package').origin)")
    ln -s "${folder%/*}" bare/lib/python*/site-packages/
  done
}

check_advice() {
  say "Building with each dependency missing"
  new_environment bare
  lend_to_bare scikit_build_core packaging pathspec
  CC=$work/absent expect_advice "apt install gcc"

  mkdir without-llvm
  find /usr/bin/ -mindepth 1 -maxdepth 1 ! -name 'llvm-config*' -exec ln -s -t without-llvm {} +
  PATH=$BUILD/venv/bin:$work/without-llvm \
    expect_advice "install llvm-dev" \
    --config-settings cmake.define.CMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF

  expect_advice "install python3-dev" --config-settings "cmake.define.Python_INCLUDE_DIR=$work/tmp"
  expect_advice "pip install 'numpy>=2'"
  lend_to_bare numpy
  expect_advice "pip install apache-tvm-ffi"
  lend_to_bare tvm_ffi
  FERRY_XLA_INCLUDE_DIR='' expect_advice "pip install jaxlib\`, or set FERRY_XLA_INCLUDE_DIR."
}

# Installs the requirement $2 into a new environment named $1, and uses it.
check_route() {
  say "Installing $2"
  new_environment "$1"
  pip_in "$1" install --quiet --no-compile "$2"
  "$1/bin/python" "$ROOT/tests/install/check_package.py" "$ROOT" "$work"
  "$1/bin/python" example.py >/dev/null
  rm -rf "$1"
}

awk '/^```python$/ { inside = 1; next } inside && /^```$/ { exit } inside' "$ROOT/README.md" \
  >example.py
grep -q ferry.jax example.py || die "the README's first Python block is not its JAX example"

check_advice

say "Building an sdist and a wheel from the checkout"
python -m build --sdist --no-isolation --outdir dist "$ROOT" >log 2>&1 || die "$(<log)"
python -m pip wheel --quiet --no-deps --wheel-dir dist "$ROOT"

check_route wheel "$(echo "$work"/dist/*.whl)[jax]"
check_route sdist "$(echo "$work"/dist/*.tar.gz)[jax]"
# Older versions of pip want a host in the URL.
check_route git "ferry-xla[jax] @ git+file://localhost$ROOT"
say "The package installs from the checkout, a wheel, an sdist and a git URL."
