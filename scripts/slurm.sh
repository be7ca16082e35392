#!/usr/bin/env bash
# A private one-node Slurm on loopback, for the tests: `start` or `stop`. Needs root and Debian.
set -euo pipefail
link="$(cd "$(dirname "$0")/.." && pwd)/.slurm"

# Repeats a command until it succeeds, for at most so many seconds.
within() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    [ "$SECONDS" -lt "$deadline" ] || return 1
    sleep 0.2
  done
}

# The id may have been reused, so check what it names. A zombie has ended too.
ended() {
  [ ! -f "$link/$1.started" ] || ! grep -qs "^[0-9]* ($1) [^Z]" "/proc/$(<"$link/$1.started")/stat"
}

no_jobs() { [ -z "$(timeout 5 squeue --noheader 2>/dev/null)" ]; }

idle() { [ "$(sinfo --noheader --partition=main --format=%T 2>/dev/null)" = idle ]; }

stop() {
  [ -d "$link" ] || return 0
  export SLURM_CONF="$link/slurm.conf"
  if ! ended slurmctld; then
    # A job's step outlives the daemons, unless it can tell them that it is over.
    timeout 5 scancel --me || true
    within 40 no_jobs || echo "Some jobs did not end when they were cancelled." >&2
  fi
  for daemon in slurmd slurmctld munged; do
    # KILL, because on TERM the daemons write their state into the folder that is to go.
    ended "$daemon" || kill -KILL -- "-$(cat "$link/$daemon.started")"
    within 30 ended "$daemon"
  done
  rm -rf "$(readlink "$link")" "$link"
}

launch() {
  setsid "$@" >"$home/$1.log" 2>&1 </dev/null &
  echo $! >"$home/$1.started"
}

fail() {
  tail "$home"/*.log >&2
  exit 1
}

start() {
  if ! command -v slurmctld slurmd sbatch munged | wc -l | grep -qx 4; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      slurmctld slurmd slurm-client munge
  fi
  stop
  # Not inside the checkout, whose path may be too long for a socket.
  home="$(mktemp -d)"
  chmod 755 "$home"
  ln -sfn "$home" "$link"
  mkdir "$home/state" "$home/spool"
  (umask 077 && head -c 1024 /dev/urandom >"$home/munge.key")
  host="$(hostname -s)"
  port=$((20000 + RANDOM % 10000))
  cat >"$home/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$home/munge.socket
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=n1 Default=YES State=UP
PartitionName=paused Nodes=n1 State=DOWN
CONF
  export SLURM_CONF="$home/slurm.conf"
  launch munged -F -f --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munged.pid" --seed-file="$home/munged.seed"
  within 10 test -S "$home/munge.socket" || fail
  launch slurmctld -D
  launch slurmd -D -N n1
  within 60 idle || fail
  echo "Slurm is up. To use it: export SLURM_CONF=$link/slurm.conf"
}

case "${1:-}" in
  start | stop) "$1" ;;
  *) echo "usage: $0 start|stop" >&2 && exit 2 ;;
esac
