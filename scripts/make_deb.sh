#!/bin/bash
# Makes a Debian package of the files installed in STAGE/root.
# Usage: make_deb.sh STAGE VERSION OUTPUT_FOLDER
set -euo pipefail
stage=$1 version=$2 out=$3
root=$stage/root architecture=$(dpkg --print-architecture)

strip "$root/usr/bin/xfrun" "$root"/usr/lib/libxfrun.so.*
gzip -9nf "$root/usr/share/man/man1/xfrun.1"
# dpkg-shlibdeps insists on a source package's layout.
mkdir -p "$stage/debian" "$root/DEBIAN"
touch "$stage/debian/control"
libraries=$(cd "$stage" && dpkg-shlibdeps -O root/usr/bin/xfrun | sed 's/^shlibs:Depends=//')

cat >"$root/DEBIAN/control" <<END
Package: xfrun
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-xfrun}${DEBEMAIL:+ <$DEBEMAIL>}
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: $libraries, ca-certificates
Section: science
Priority: optional
Description: transformer inference on NVIDIA GPUs and CPUs
 xfrun translates, chats, transcribes, scores, embeds and classifies with models
 from Hugging Face, GGUF, protobuf or HDF5 files, from the shell or as a server.
 To use a card it also needs the NVIDIA driver and cuBLAS.
END
# No script of the package enables the service.
install -D -m 644 -t "$root/lib/systemd/system" "$(dirname "$0")/systemd/xfrun.service"
install -D -m 644 "$(dirname "$0")/systemd/default" "$root/etc/default/xfrun"
echo /etc/default/xfrun >"$root/DEBIAN/conffiles"
echo activate-noawait ldconfig >"$root/DEBIAN/triggers"
chmod -R u=rwX,go=rX "$root"
dpkg-deb --root-owner-group --build "$root" "$out/xfrun_${version}_$architecture.deb"
