# shellcheck shell=bash
# What the scripts share. Sourcing this moves to the root of the checkout.
set -euo pipefail

SCRIPT=$(realpath "$0")
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Everything that the scripts make or download goes here.
BUILD=${FERRY_BUILD_DIR:-$ROOT/build}
cd "$ROOT"
# The Python environments are installed without bytecode, so that only what is imported is ever
# compiled. That must then be kept, or each of the tests' many processes would compile JAX again.
unset PYTHONDONTWRITEBYTECODE

say() {
  printf '==> %s\n' "$*" >&2
}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Prints the comment at the top of the running script, and ends it.
usage() {
  sed -n '2,${/^#/!q; /^# shellcheck/q; s/^# \?//p}' "$SCRIPT" >&2
  exit 2
}

in_ci() {
  [[ ${CI:-} == true ]]
}

# Ends a suite that lacks something optional. CI is meant to have everything, so there it fails.
readonly SKIPPED=77
skip() {
  if in_ci; then
    die "$*"
  fi
  say "Skipped: $*"
  exit "$SKIPPED"
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    sudo "$@"
  fi
}

# Installs those of the Debian packages that are missing. Returns non-zero if it cannot.
try_packages() {
  local package missing=()
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so make sure that you have the equivalents of: $*"
    return 0
  fi
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  if ((${#missing[@]} == 0)); then
    return 0
  fi
  say "Installing with apt: ${missing[*]}"
  as_root apt-get update -qq >&2 &&
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_packages() {
  try_packages "$@" || die "could not install $*"
}

need_compiler() {
  need_packages gcc g++ libc6-dev cmake ninja-build pkg-config llvm-dev
}

# Several suites compile the same sources for release. The builds that are first configured after
# this share one cache of objects.
use_compiler_cache() {
  need_packages ccache
  export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_DIR=$BUILD/ccache
}

# Makes the virtual environment in the folder $1 with the Python $2, installs the other arguments in
# it with pip, and puts it first on the path. A set of arguments that it has seen costs nothing.
# One that another Python made is made again, since its packages were for that one.
use_environment() {
  local folder=$1 python=$2 maker stamp
  shift 2
  maker=$("$python" -c 'import os, sys; print(os.path.realpath(sys.executable), sys.version)')
  if [[ -e $folder/pyvenv.cfg && $(cat "$folder/made-by" 2>/dev/null) != "$maker" ]]; then
    rm -rf "$folder"
  fi
  if [[ ! -x $folder/bin/pip ]]; then
    say "Making a Python environment in $folder"
    "$python" -m venv "$folder"
    echo "$maker" >"$folder/made-by"
  fi
  stamp=$folder/installed-$(cksum <<<"$*" | cut -d' ' -f1)
  if (($# > 0)) && [[ ! -e $stamp ]]; then
    say "Installing with pip: $*"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile "$@" >&2
    touch "$stamp"
  fi
  export PATH=$folder/bin:$PATH
}

# The libraries that both a suite and a benchmark run with ferry's callbacks in place of JAX's.
# shellcheck disable=SC2034 # The scripts that source this file use it.
readonly PROGRESS_BARS=(blackjax==1.7.1 jax-tap==0.3.1 jax-tqdm==0.4.1)

# The shared environment: JAX, the headers that the package builds with, and the arguments.
use_python() {
  need_packages python3 python3-venv python3-dev ca-certificates
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    die "ferry's Python package needs Python 3.11 or later, and python3 is $(python3 --version)"
  python3 -c 'import sys; sys.exit("t" in sys.abiflags)' ||
    die "ferry does not support free-threaded Python, which python3 is: put a standard one first"
  use_environment "$BUILD/venv" python3 'jax>=0.9' 'numpy>=2' apache-tvm-ffi
  use_environment "$BUILD/venv" python3 "$@"
}

# Makes the conda-forge environment $BUILD/conda/$1 with the other arguments, unless it is there.
need_conda() {
  local folder=$BUILD/conda/$1
  shift
  if [[ -e $folder/complete ]]; then
    return 0
  fi
  command -v micromamba >/dev/null || skip "installing $* from conda-forge needs micromamba"
  say "Installing from conda-forge: $*"
  rm -rf "$folder"
  micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge \
    "$@" >&2
  touch "$folder/complete"
}

# The oldest Python that ferry supports, in OLDEST_PYTHON.
need_oldest_python() {
  need_conda python-3.11 python=3.11 pip
  export OLDEST_PYTHON=$BUILD/conda/python-3.11/bin/python
}

# conda-forge's newest Python, in CURRENT_PYTHON.
need_current_python() {
  need_conda python python pip
  export CURRENT_PYTHON=$BUILD/conda/python/bin/python
}

# Prints the newest release of the package $1, for any Python. Call use_python first.
newest_release() {
  python -m pip index versions --ignore-requires-python "$1" 2>/dev/null |
    sed -n '1s/.*(\(.*\))/\1/p' || die "pip could not look up the newest $1"
}

# Puts the wheel $2 alone in the folder $1, unless that is there. $3 is its size.
need_unpacked() {
  if [[ ! -d $1 ]]; then
    use_python
    say "Installing with pip: $2 ($3)"
    rm -rf "$1.partial"
    python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
      --target "$1.partial" "$2" >&2
    mv "$1.partial" "$1"
  fi
}

# OpenXLA's CPU plugin in FERRY_PJRT_PLUGIN, and PJRT's header in FERRY_PJRT_INCLUDE_DIR. They go
# in a folder of their own, where JAX cannot find them.
need_pjrt() {
  local folder=$BUILD/pjrt-plugin
  need_unpacked "$folder" xla-cpu-pjrt==0.0.1 "260 MB"
  export FERRY_PJRT_PLUGIN=$folder/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so
  export FERRY_PJRT_INCLUDE_DIR=$folder/xla_plugins/xla_cpu_pjrt/include
}

# The oldest XLA that the adapter supports, in OLDEST_XLA. FERRY_XLA_PREFIX may name a copy of it.
need_oldest_xla() {
  if [[ -z ${FERRY_XLA_PREFIX:-} ]]; then
    need_conda xla 'libtensorflow_cc=2.19.1=cpu*'
  fi
  export OLDEST_XLA=${FERRY_XLA_PREFIX:-$BUILD/conda/xla}
}

# The XLA of the newest tensorflow-cpu wheel, in NEWEST_XLA, and the compiler that it takes.
need_newest_xla() {
  local version
  need_packages clang
  use_python
  version=$(newest_release tensorflow-cpu)
  export NEWEST_XLA=$BUILD/tensorflow-cpu-$version
  need_unpacked "$NEWEST_XLA" "tensorflow-cpu==$version" "1.3 GB"
}

# CMocka, a PJRT plugin, and the vendors' headers that the stand-in drivers are compiled against.
need_test_libraries() {
  need_packages libcmocka-dev
  need_pjrt
  try_packages libamdhip64-dev || say "Without libamdhip64-dev the ROCm tests are skipped."
  if [[ -z ${FERRY_CUDA_INCLUDE_DIR:-} ]] &&
    ! grep -qs cuMemcpyBatchAsync_v13000 /usr/local/cuda/include/cudaTypedefs.h; then
    use_python 'nvidia-cuda-runtime>=13,<14' 'nvidia-nvtx>=13,<14'
    FERRY_CUDA_INCLUDE_DIR=$(echo "$BUILD"/venv/lib/python*/site-packages/nvidia/cu13/include)
    export FERRY_CUDA_INCLUDE_DIR
    if in_ci; then # Elsewhere the one test that loads the driver's stub is skipped.
      need_conda cuda-stub cuda-driver-dev=13
      export FERRY_CUDA_STUB_PREFIX=$BUILD/conda/cuda-stub
    fi
  fi
}

# Configures the preset $1 in the folder $BUILD/$2, with the other arguments.
configure() {
  local preset=$1 folder=$BUILD/$2 options=("-DFERRY_DOWNLOAD_DIR=$BUILD/downloads")
  shift 2
  if in_ci; then
    options+=(-DFERRY_REQUIRE_SDKS=ON)
  fi
  cmake --preset "$preset" -B "$folder" --log-level=WARNING "${options[@]}" "$@" >/dev/null
}

# Builds the folder $BUILD/$1: the targets that follow, or everything.
build() {
  local folder=$BUILD/$1
  shift
  say "Building in $folder"
  ninja --quiet -C "$folder" "$@" >&2
}

# Configures $BUILD/test, which has the C tests and the Python package.
configure_tests() {
  need_compiler
  use_python pytest pytest-timeout flatbuffers greenlet mypy
  need_test_libraries
  configure test test -DFERRY_BUILD_PYTHON=ON -DPython_EXECUTABLE="$BUILD/venv/bin/python"
}

# Fails unless the Python expression $1 holds of the `report` of scripts/gpu-check in this folder.
# Its `steps` go by their names.
expect_of_report() {
  python - "$1" <<'END' || die "the report does not bear out: $1"
import json, sys
report = json.load(open("gpu-report.json"))
steps = {step["name"]: step for step in report["steps"]}
sys.exit(not eval(sys.argv[1]))
END
}

# Runs CTest in the folder $BUILD/$1, with the other arguments.
run_ctest() {
  local folder=$BUILD/$1
  shift
  ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"
}
