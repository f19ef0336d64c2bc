# shellcheck shell=bash
# What it takes to run NVIDIA's JAX plugin on the stand-in CUDA driver.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

readonly XLA_GPU=$BUILD/xla-gpu
# shellcheck disable=SC2034 # The suites use it.
readonly OLDER_CUDA_JAXES=(0.10.2 0.11.2)

# All that the plugin loads, so that it finds none of NVIDIA's own on a machine that has them.
readonly CUDA_LIBRARIES=(libcuda.so.1 libcudart.so.13 libnvidia-ml.so.1 libcudnn.so.9
  libcublas.so.13 libcublasLt.so.13 libnccl.so.2 libnvrtc.so.13 libcupti.so.13 libcusparse.so.12
  libcusolver.so.12 libcufft.so.12)

# Nothing is timed, and nothing may bring in machine code, which the stand-in cannot interpret.
readonly STANDIN_XLA_FLAGS=(
  --xla_gpu_autotune_level=0
  --xla_gpu_enable_libnvjitlink=false
  --xla_gpu_enable_libnvptxcompiler=false
  --xla_gpu_enable_triton_gemm=false
  --xla_gpu_enable_command_buffer=-CONDITIONAL
)

# Builds ferry and the stand-in, and lays out a CUDA toolkit around them. Its one real part is
# libdevice, the mathematical functions that XLA compiles into kernels.
need_xla_gpu() {
  local name
  configure_tests
  build test standin_cuda || skip "the stand-in driver needs CUDA's headers"
  build test ferry_python
  mkdir -p "$XLA_GPU"/{lib,bin,nvvm,python/jax_plugins}
  if [[ ! -d $XLA_GPU/nvvm/libdevice ]]; then
    say "Installing with pip: nvidia-nvvm"
    python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
      --target "$XLA_GPU/partial" 'nvidia-nvvm>=13,<13.1' >&2
    mv "$XLA_GPU/partial/nvidia/cu13/nvvm/libdevice" "$XLA_GPU/nvvm"
    rm -rf "$XLA_GPU/partial"
  fi
  for name in "${CUDA_LIBRARIES[@]}"; do
    ln -sf "$BUILD/test/standin/cuda/libcuda.so.1" "$XLA_GPU/lib/$name"
  done
  for name in ptxas nvlink; do
    ln -sf "$ROOT/tests/standin/toolkit/ptxas" "$XLA_GPU/bin/$name"
  done
  ln -sf "$ROOT/tests/standin/toolkit/standin_devices.py" "$XLA_GPU/python/jax_plugins"
}

# Whether none of these versions is older than the one before it.
are_in_order() {
  printf '%s\n' "$@" | sort --version-sort --check=quiet
}

# NVIDIA's plugin can be a release or two behind JAX. This part of it is for any Python.
newest_cuda_jax() {
  newest_release jax-cuda13-pjrt
}

# Puts first on the path a Python with the JAX $1 and its plugin, but none of NVIDIA's libraries.
use_cuda_jax() {
  local python
  if [[ $1 == 0.10.* ]]; then
    need_oldest_python
    python=$OLDEST_PYTHON
  else
    need_current_python
    python=$CURRENT_PYTHON
  fi
  use_environment "$BUILD/venv-cuda-$1" "$python" "jax==$1" "jaxlib==$1" "jax-cuda13-plugin==$1" \
    'numpy>=2' pytest pytest-timeout flatbuffers
  CUDA_JAX=$1
  export PYTHONPATH=$BUILD/test/python XLA_FLAGS="--xla_gpu_cuda_data_dir=$XLA_GPU ${XLA_FLAGS:-}"
}

# Gives that JAX $1 stand-in GPUs.
use_standin_gpus() {
  export FERRY_STANDIN=cuda-13.0 FERRY_STANDIN_XLA=1 FERRY_STANDIN_DEVICES=$1
  export FERRY_TEST_PLATFORM=cuda JAX_PLATFORMS=cuda,cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1
  export LD_LIBRARY_PATH=$XLA_GPU/lib PYTHONPATH=$PYTHONPATH:$XLA_GPU/python
  export XLA_FLAGS="${STANDIN_XLA_FLAGS[*]} $XLA_FLAGS" XLA_PYTHON_CLIENT_PREALLOCATE=false
  # RAFT's top_k is machine code too. An XLA that lacks a flag aborts on it.
  if are_in_order 0.12.2 "$CUDA_JAX"; then
    XLA_FLAGS="--xla_gpu_experimental_enable_raft_for_stable_topk=false $XLA_FLAGS"
  fi
}

# Runs the Python half of scripts/gpu-check from its bundle, with the JAX $1 and $2 stand-in GPUs.
# Its checks rely on `set -e`, so it must not be called as a condition.
rehearse_gpu_check() (
  local folder=$XLA_GPU/rehearsal
  rm -rf "$folder"
  scripts/gpu-check --bundle "$folder"
  use_cuda_jax "$1"
  PYTHONPATH=$folder/python
  use_standin_gpus "$2"
  cd "$folder"
  say "The Python half of the GPU check, with JAX $1"
  # Tests wait for timeouts and signals, so there is one job more than there are cores.
  ./run --quick --minutes 30 --jobs $(($(nproc) < 8 ? $(nproc) + 1 : 8)) \
    --only python --only jax --only pjrt --only jax-bench
  expect_of_report 'not report["real_gpu"] and steps["Python tests"]["tests"]["passed"] > 0'
  expect_of_report "{(step['tests']['jax_backend'], step['tests']['jax_devices'])
    for name, step in steps.items() if name.startswith('JAX')} == {('cuda', '$2')}"
  # One of these tests needs a mesh of four.
  expect_of_report "steps['JAX test_device_calls']['tests']['skipped'] == $(($2 < 4 ? 1 : 0))"
  expect_of_report 'all(step["outcome"] == "passed" for step in steps.values())'
  expect_of_report 'steps["benchmark feeds in JAX"]["measurements"]["standin"]'
)
