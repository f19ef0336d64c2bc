#!/usr/bin/env bash
# What a build of the Python package says when it cannot succeed: the real cause, and no other.
# shellcheck source=tests/install/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

use_python scikit-build-core
need_conda python-free-threaded python-freethreading pip

# Each cause, and how the build's advice for it reads.
declare -rA ADVICE=(
  [compiler]="apt install gcc"
  [llvm]="install llvm-dev"
  [python]="needs Python 3.11 or later"
  [python_headers]="install python3-dev"
  [free_threading]="does not support free-threaded Python"
  [numpy]="pip install 'numpy>=2'"
  [tvm_ffi]="pip install apache-tvm-ffi"
  [jaxlib]="pip install jaxlib\`, or set FERRY_XLA_INCLUDE_DIR."
  [xla_plugins]="PJRT is left out of libferry_xla, because pjrt_c_api.h was not found"
  [source]="a mistake in the source"
)
# These may be named only by the advice for them, in whatever words.
declare -rA PACKAGES=([compiler]=libc6-dev [llvm]=llvm-dev [python_headers]=python3-dev)

expect_no_blame_but() {
  local cause
  for cause in "${!ADVICE[@]}"; do
    if [[ $cause != "$1" ]] && log_says "${PACKAGES[$cause]:-${ADVICE[$cause]}}"; then
      die "the cause was $1, but the build also blamed $cause: $(<log)"
    fi
  done
}

# The command after $1 must fail, and blame the cause $1 alone.
expect_blame() {
  expect_failure "${ADVICE[$1]}" "${@:2}"
  expect_no_blame_but "$1"
}

# Builds with only the packages that the environment `bare` has been lent.
build_wheel() {
  pip_in bare wheel --verbose --no-build-isolation --no-deps "$@"
}

# Runs the command after $1 while `bare` lacks the package $1.
without() {
  mv "$packages/$1" withheld
  "${@:2}"
  mv withheld "$packages/$1"
}

new_environment bare python
packages=$(echo "$work"/bare/lib/python*/site-packages)
for package in scikit_build_core packaging pathspec numpy tvm_ffi jaxlib; do
  ln -s "$BUILD"/venv/lib/python*/site-packages/"$package" "$packages"
done
ln -s "$BUILD/pjrt-plugin/xla_plugins" "$packages"

say "Building with each dependency missing"
CC=$work/absent expect_blame compiler build_wheel "$ROOT"
expect_blame python_headers \
  build_wheel --config-settings "cmake.define.Python_INCLUDE_DIR=$work/tmp" "$ROOT"
for package in numpy tvm_ffi jaxlib; do
  without "$package" expect_blame "$package" build_wheel "$ROOT"
done

mkdir without-llvm
find /usr/bin/ -mindepth 1 -maxdepth 1 ! -name 'llvm-config*' -exec ln -s -t without-llvm {} +
PATH=$BUILD/venv/bin:$work/without-llvm expect_blame llvm \
  build_wheel --config-settings cmake.define.CMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF "$ROOT"

say "Building with nothing missing, and a mistake in the source"
mkdir broken
git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
  tar --create --directory "$ROOT" --null --files-from - | tar --extract --directory broken
echo "#error ${ADVICE[source]}" >>broken/src/base/error.c
expect_blame source build_wheel ./broken

say "Building without PJRT's header, which works and says what is left out"
without xla_plugins logged build_wheel --config-settings cmake.build-type=Debug "$ROOT"
expect_in_log "${ADVICE[xla_plugins]}"
expect_no_blame_but xla_plugins

say "Building for free-threaded Python"
free_threaded=$BUILD/conda/python-free-threaded/bin
expect_blame free_threading "$free_threaded/python" -m pip wheel --verbose --no-deps "$ROOT"
if log_says jaxlib; then
  die "pip fetched the build's dependencies before the refusal: $(<log)"
fi
FERRY_XLA_INCLUDE_DIR=$packages/jaxlib/include \
  FERRY_PJRT_INCLUDE_DIR=$packages/xla_plugins/xla_cpu_pjrt/include \
  expect_blame free_threading cmake -S "$ROOT" -B free-threaded -G Ninja -DFERRY_BUILD_PYTHON=ON \
  -DPython_EXECUTABLE="$free_threaded/python"
PATH=$free_threaded:$PATH FERRY_BUILD_DIR=$work/demo \
  expect_blame free_threading "$ROOT/scripts/demo" "$ROOT/README.md"
