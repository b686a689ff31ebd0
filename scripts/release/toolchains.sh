# shellcheck shell=bash disable=SC2154
# The rows of the table of versions in docs/install.md. Part of run.sh.

# Builds from nothing, with warnings as errors, runs the tests, and shows the versions used.
build_and_test() {
  local build=$work/$1
  shift
  rm -rf "$build"
  time make BUILD="$build" WERROR=1 "$@"
  make BUILD="$build" WERROR=1 "$@" test
  "$build/xfrun" doctor
}

conda_environment() {
  prefix=$absolute_work/environments/$1
  shift
  [[ -d $prefix/lib ]] || micromamba create -q -y -p "$prefix" -c conda-forge "$@"
}

# This row also shows that CUDA builds, and the tests pass, in a path with spaces.
check_gcc() {
  unpack_source "$work/a path"
  cd "$work/a path" || return
  work=build
  build_and_test gcc CC=gcc CUDA=1
}

check_clang() { build_and_test clang CC=clang CUDA=0; }

check_cuda12() {
  conda_environment cuda12 cuda-version=12.0 cuda-nvcc-impl cuda-cudart-static libcublas-dev
  build_and_test cuda12 CUDA=1 CUDA_HOME="$prefix"
}

check_conda() {
  conda_environment libraries gxx protobuf-c 'hdf5=*=nompi*' zlib libsentencepiece pcre2 \
    libutf8proc jansson libcurl nettle expat libzip libsndfile soxr libjpeg-turbo libpng \
    libmicrohttpd yaml cmocka
  # conda-forge lacks these two, and its compiler does not look among the system's.
  ln -sf /usr/include/md4c*.h "$prefix/include/"
  ln -sf /usr/lib/*/lib{md4c,kissfft-float}*.so* "$prefix/lib/"
  PATH=$prefix/bin:$PATH build_and_test conda CUDA=0 CC=gcc PKG_CONFIG_PATH="$prefix/lib/pkgconfig"
}

check_aarch64() {
  local root=$absolute_work/environments/aarch64 libraries=usr/lib/aarch64-linux-gnu packages
  packages=$(scripts/dependencies.sh list build test | grep -- '-dev$' | paste -sd,)
  if [[ ! -d $root/$libraries ]]; then
    mkdir -p "$root"
    mmdebstrap --variant=extract --architectures=arm64 --include="$packages,libstdc++6,libgomp1" \
      bookworm "$root" "$(debian_mirror)"
    # What the packages' install scripts would have done, and links that must stay inside.
    ln -s hdf5-serial.pc "$root/$libraries/pkgconfig/hdf5.pc"
    find "$root" -lname '/*' -exec sh -c 'ln -sfn "$0$(readlink "$1")" "$1"' "$root" {} \;
  fi
  export PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_LIBDIR=$root/$libraries/pkgconfig
  rm -rf "$work/aarch64"
  # Emulation is too slow for the command-line tests that run large models or long inputs.
  make BUILD="$work/aarch64" WERROR=1 CC="aarch64-linux-gnu-gcc --sysroot=$root" \
    EMULATOR="qemu-aarch64 -L $root" PYTEST_FLAGS="test/test_families.py test/test_doctor.py" test
  qemu-aarch64 -L "$root" "$work/aarch64/xfrun" doctor
}
