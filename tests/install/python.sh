#!/usr/bin/env bash
# Installs the Python package in each way that pip offers, into new environments outside the
# checkout, and uses it there. What is built at one end of the supported range is run at the other.
# shellcheck source=tests/install/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

use_python build scikit-build-core
need_oldest_python
need_current_python
new_environment oldest "$OLDEST_PYTHON"
new_environment current "$CURRENT_PYTHON"

say "Installing from a git URL, with the newest of everything"
# Older versions of pip want a host in the URL.
pip_in current install --quiet --no-compile pytest pytest-timeout \
  "ferry-xla[jax] @ git+file://localhost$ROOT"
expect_newest_jax current/bin/python
check_installed current

say "Building a wheel from the checkout, with the newest of everything and of CMake"
SKBUILD_CMAKE_VERSION='>=4' logged pip_in current wheel --no-deps --wheel-dir new "$ROOT"
wheel=$(echo "$work"/new/*.whl)
pip_in oldest install --quiet --no-compile "$wheel" 'numpy==1.26.*' 'ml_dtypes==0.5.0'
oldest/bin/python "$ROOT/tests/install/check_package.py" "$ROOT" "$work"
pip_in oldest install --quiet --no-compile pytest pytest-timeout "${wheel}[jax]" jax==0.9.0
check_installed oldest

say "Building a wheel from an sdist, with the oldest of everything"
logged python -m build --sdist --no-isolation --skip-dependency-check --outdir old "$ROOT"
printf '%s\n' scikit-build-core==0.11.0 numpy==2.0.0 jaxlib==0.9.0 apache-tvm-ffi==0.1.0 >oldest.txt
# Which of the two variables reaches the build depends on pip's version.
PIP_CONSTRAINT=$work/oldest.txt PIP_BUILD_CONSTRAINT=$work/oldest.txt SKBUILD_CMAKE_VERSION='==3.22.*' \
  logged pip_in oldest wheel --verbose --no-deps --wheel-dir old old/*.tar.gz
expect_in_log "scikit-build-core 0.11.0 using CMake 3.22"
expect_in_log jaxlib-0.9.0
pip_in current install --quiet --no-compile --no-deps --force-reinstall old/*.whl
check_installed current

say "The package installs from the checkout, a wheel, an sdist and a git URL."
