#!/usr/bin/env bash
# Installs the C libraries, and builds the README's example against them in each documented way.
# shellcheck source=tests/install/checks.sh
source "$(dirname "${BASH_SOURCE[0]}")/checks.sh"

need_packages dpkg-dev file
need_oldest_python
cmake -DPAGE="$ROOT/README.md" -DOUTPUT=example.c -P "$ROOT/tests/manual/extract.cmake"

run_example() {
  [[ $("$@") == "3 elements came back"* ]] || die "$* did not print the README's result"
}

pjrt_headers=${FERRY_PJRT_PLUGIN%/*}/include

# The headers $2 and $3, in that order, must mean the same types in C and in C++.
check_beside_pjrt_header() {
  local flags=(-Wall -Wextra -Werror -I"$1/include" -isystem "$pjrt_headers" -fsyntax-only)
  printf '#include <%s>\n' "$2" "$3" >both.c
  echo 'PJRT_Buffer *wrap(const PJRT_Api *api, PJRT_Client *own, ferry_pjrt_client *client) {
    return ferry_pjrt_client_adopt(api, own, 0, &client) ? 0 : ferry_pjrt_buffer_handle(client, 0);
  }' >>both.c
  cc -std=c11 -pedantic "${flags[@]}" both.c
  # PJRT's own header is not pedantic C++: its fields have the names of their types.
  c++ -std=c++17 "${flags[@]}" -x c++ both.c
}

# Checks the tree that is installed under $1.
check_prefix() {
  local prefix=$1 libraries header flags
  libraries=$(dirname "$(find "$prefix" -name libferry.a)")
  if grep -rlF -e "$ROOT" -e "$work" "$prefix"; then
    die "the files above hold a build path"
  fi
  if ldd "$libraries/libferry.so" | grep -vE 'linux-vdso|ld-linux|lib(c|m|dl|pthread)\.so'; then
    die "libferry needs the libraries above"
  fi
  "$prefix/bin/ferry-info" | grep 'device 0' >/dev/null
  "$prefix/bin/ferry-bench" --quick --json pool >/dev/null

  for header in "$prefix"/include/ferry/*.h; do
    cc -std=c11 -Wall -Wextra -pedantic -Werror -I"$prefix/include" -fsyntax-only -x c "$header"
    c++ -std=c++17 -Wall -Wextra -pedantic -Werror -I"$prefix/include" -fsyntax-only -x c++ "$header"
  done

  check_beside_pjrt_header "$prefix" ferry/pjrt.h pjrt_c_api.h
  check_beside_pjrt_header "$prefix" pjrt_c_api.h ferry/pjrt.h

  export PKG_CONFIG_PATH=$libraries/pkgconfig
  read -ra flags < <(pkg-config --cflags --libs ferry-xla)
  cc example.c -o shared "${flags[@]}"
  LD_LIBRARY_PATH=$libraries run_example ./shared
  cc "$ROOT/examples/pjrt_loop.c" -o loop "${flags[@]}"
  LD_LIBRARY_PATH=$libraries check_pjrt_loop ./loop
  cc "$ROOT/examples/pjrt_adopt.c" -I"$pjrt_headers" -o adopt "${flags[@]}" -ldl
  LD_LIBRARY_PATH=$libraries logged ./adopt "$FERRY_PJRT_PLUGIN"
  expect_in_log "Doubled: 2 4 6"
  read -ra flags < <(pkg-config --static --cflags --libs ferry)
  # The linker warns that a static program's dlopen needs the same libc, which only a GPU would use.
  logged cc -static example.c -o static "${flags[@]}"
  run_example ./static
}

# Builds the consumer project in the folder $1, with the other arguments.
check_consumer() {
  local folder=$1
  shift
  logged cmake -S "$ROOT/tests/install/consumer" -B "$folder" -G Ninja -DSOURCE="$work/example.c" "$@"
  ninja --quiet -C "$folder" shared static
  run_example "$folder/shared"
  run_example "$folder/static"
}

# As the README says, with a python3 that has pip and none of XLA's packages.
configure_by_default() {
  PATH=${OLDEST_PYTHON%/*}:$PATH logged cmake -S "$ROOT" --preset release -B release
}

say "The default build, first with nothing to download from"
PIP_NO_INDEX=1 configure_by_default
expect_in_log "Could not download xla-cpu-pjrt"
expect_in_log "Skipping libferry_xla"
configure_by_default
logged cmake --build release

say "cmake --install, then pkg-config and find_package from where it was moved to"
cmake --install release --prefix "$work/first" >/dev/null
mv first prefix
check_prefix "$work/prefix"
check_consumer found -DCMAKE_PREFIX_PATH="$work/prefix"

say "FetchContent"
check_consumer fetched -DFERRY_URL="file://$ROOT" -DFERRY_COMMIT="$(git -C "$ROOT" rev-parse HEAD)"

say "The Debian package"
logged cpack --config release/CPackConfig.cmake -B package
dpkg-deb --field package/*.deb Depends | grep -q '^libc6[^,]*$' || die "it needs more than libc"
dpkg-deb --extract package/*.deb extracted
check_prefix "$work/extracted/usr"
