# shellcheck shell=bash disable=SC2016,SC2154
# What a newcomer does, each time in a fresh Debian 12. Clones are of the last commit. Part of run.sh.

debian_mirror() {
  apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' 'Origin: Debian' | sed -n 1p
}

# Sets `root` to a new minimal system with the packages named.
fresh_system() {
  local base=$absolute_work/environments/debian
  if [[ ! -f $base.done ]]; then
    rm -rf "$base"
    mkdir -p "$base"
    unshare --mount debootstrap --variant=minbase bookworm "$base" "$(debian_mirror)"
    touch "$base.done"
  fi
  root=$absolute_work/systems/$name
  rm -rf --one-file-system "$root"
  mkdir -p "${root%/*}"
  cp -a "$base" "$root"
  # It reaches the network the way this machine does.
  cp -L /etc/resolv.conf /etc/hosts "$root/etc/"
  mkdir -p "$root/usr/local/share/ca-certificates"
  cp -rL /usr/local/share/ca-certificates/. "$root/usr/local/share/ca-certificates/"
  inside "apt-get -q update && apt-get -q install -y --no-install-recommends $*"
}

# The mounts belong to a namespace that ends with the command.
inside() {
  local hub
  mapfile -t hub < <(env | grep -E '^HF_(ENDPOINT|HUB_\w+_TIMEOUT)=')
  unshare --mount sh -ec 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; exec chroot "$0" "$@"' \
    "$root" env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    "${hub[@]}" bash -exc "$1"
}

fresh_clone() {
  fresh_system git make
  git clone -q --bare --no-local . "$root/srv/xfrun.git"
  inside 'git clone -q file:///srv/xfrun.git /root/xfrun'
}

translates_a_file() {
  printf 'The house is wonderful.\n\nThe house is wonderful.\n' >"$root/tmp/in.en"
  inside 'xfrun translate -m google-t5/t5-small --from en --to de -i /tmp/in.en -o /tmp/out.de'
  printf 'Das Haus ist wunderbar.\n\nDas Haus ist wunderbar.\n' | cmp - "$root/tmp/out.de"
}

# Takes the words that start a server.
serves_a_translation() {
  inside 'apt-get -q install -y --no-install-recommends curl
    '"$*"' --port 0 2>/tmp/log &
    trap "cat /tmp/log; kill $! || true" EXIT
    until url=$(grep -o "http://127[0-9.:]*" /tmp/log); do kill -0 $!; sleep 1; done
    curl -s "$url/translate" -d "q=The house is wonderful.&source=en&target=de" | grep "Das Haus"
    curl -s "$url/" | grep "<title>xfrun"
    kill $!; wait $!'
}

# No systemd runs here. It checks the unit, whose command is then run with the unit's environment,
# by a user who has no home and can write only to the unit's cache.
runs_its_unit() {
  local unit=/lib/systemd/system/xfrun.service
  inside "apt-get -q install -y --no-install-recommends systemd
    test \$(systemctl is-enabled xfrun) = disabled
    test -z \"\$(systemd-analyze verify --man=no $unit 2>&1)\"
    install -d -o nobody /var/cache/xfrun"
  serves_a_translation ". $(sed -n 's/^EnvironmentFile=//p' "$root$unit");" \
    "HOME=/ $(sed -n 's/^Environment=//p' "$root$unit")" \
    "setpriv --reuid=nobody --regid=nogroup --clear-groups $(sed -n 's/^ExecStart=//p' "$root$unit")"
}

check_fresh_run() {
  fresh_clone
  inside 'cd /root/xfrun; make run >/tmp/said; tail -1 /tmp/said | grep -x "Das Haus ist wunderbar."'
  inside 'make -C /root/xfrun install; rm -r /root/xfrun /srv/xfrun.git'
  translates_a_file
  serves_a_translation xfrun serve -m google-t5/t5-small
}

check_fresh_test() {
  fresh_clone
  inside 'cd /root/xfrun; make test'
}

check_tarball() {
  fresh_system make ca-certificates "$(scripts/dependencies.sh list build | xargs)"
  unpack_source "$root/root/a path"
  inside 'if command -v git; then false; fi; cd "/root/a path"; make install
    make install DESTDIR="/tmp/a stage" PREFIX=/opt; test -x "/tmp/a stage/opt/bin/xfrun"
    make uninstall DESTDIR="/tmp/a stage" PREFIX=/opt; test -z "$(find "/tmp/a stage" -type f)"
    cd /; rm -r "/root/a path"'
  translates_a_file
}

check_deb() {
  rm -f "$work"/xfrun_*.deb
  make deb BUILD="$work" CUDA=1
  fresh_system
  cp "$work"/xfrun_*.deb "$root/tmp/xfrun.deb"
  inside 'apt-get -q install -y --no-install-recommends /tmp/xfrun.deb; xfrun doctor'
  translates_a_file
  runs_its_unit
}
