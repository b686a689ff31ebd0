#!/bin/bash
# Packs programs and the libraries they load, for a GPU host that has no packages.
# Usage: gpu_bundle.sh BUILD 'PROGRAMS, relative to BUILD' [FILE OF THE SOURCE TREE...]
set -euo pipefail
build=$1
read -ra programs <<<"$2"
shift 2
lib=$build/bundle/lib cache=$build/bundle-libraries out=$build/gpu-bundle.tar.xz

# The C and C++ run-time libraries are the host's own: they must match its loader and driver.
own='/(ld-linux[^/]*|lib(c|m|mvec|dl|rt|pthread|resolv|stdc\+\+|gcc_s|gomp)\.so[^/]*)$'
rm -rf "$lib"
mapfile -t libraries < <(cd "$build" && ldd "${programs[@]}" |
  sed -n 's/.* => \(.*\) (0x.*/\1/p' | grep -vE "$own" | sort -u)

# An xz file may be several streams, and a tar file is only its members in a row. So the libraries
# are compressed once, without the 1024 bytes that close an archive, and the programs follow.
key=$(stat -Lc '%n %s %Y' "${libraries[@]}" | cksum | tr ' ' -)
if [[ ! -f $cache/$key.xz ]]; then
  rm -rf "$cache"
  mkdir -p "$cache" "$lib"
  cp -L "${libraries[@]}" "$lib"
  tar -C "$build" -b1 -c bundle/lib | head -c -1024 | xz --x86 --lzma2=preset=6 >"$cache/partial"
  mv "$cache/partial" "$cache/$key.xz"
  rm -rf "$lib"
fi

# The large dictionary stores once the kernels that every program holds.
{
  cat "$cache/$key.xz"
  tar -c --exclude=__pycache__ "$@" -C "$build" "${programs[@]}" | xz --lzma2=preset=3,dict=128MiB
} >"$out"
echo "$out: $(du -k "$out" | cut -f1) KiB. On the host: tar xf ${out##*/} && make test-gpu"
