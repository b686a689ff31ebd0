#!/bin/bash
# Runs a command against a private one-node Slurm, which it starts in a temporary folder and stops
# afterwards. It needs root and Debian's slurmctld, slurmd, slurm-client and munge.
#
#   scripts/cluster/with-local-slurm.sh python3 -m pytest test/test_slurm.py
set -euo pipefail

for program in munged slurmctld slurmd sbatch; do
  command -v "$program" >/dev/null || {
    echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge" >&2
    exit 1
  }
done

folder=$(mktemp -d)
daemons=()
stop() {
  timeout 5 scancel --user="$(id -u)" 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$folder"
}
export SLURM_CONF=$folder/slurm.conf XFRUN_LOCAL_SLURM=1
read -r controller_port node_port < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')
cat >"$SLURM_CONF" <<EOF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=local Nodes=localhost Default=YES State=UP
EOF
trap stop EXIT

wait_for() {
  for _ in {1..150}; do
    "$@" && return
    sleep 0.2
  done
  echo "Slurm did not start:" >&2
  tail "$folder"/*.log >&2
  exit 1
}
node_is_idle() { [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; }

chmod 755 "$folder"
mkdir "$folder/state" "$folder/spool"
(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
munged --foreground --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" 2>"$folder/munge.log" &
daemons+=($!)
wait_for test -S "$folder/munge.socket"
slurmctld -D >"$folder/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -D -N localhost >"$folder/slurmd.log" 2>&1 &
daemons+=($!)
wait_for node_is_idle

"$@"
