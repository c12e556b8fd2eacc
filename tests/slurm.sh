#!/bin/sh
# Runs a shell command against a Slurm of two nodes, n1 and n2, that are both this machine.
# It has its own network, with only loopback, and its daemons end with it. Needs root.
# Usage: slurm.sh FOLDER COMMAND
set -eu
[ $$ = 1 ] || exec unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
folder=$1

ip link set lo up
# Slurm resolves no name on a host whose only address is 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
echo "127.0.0.1 localhost $(hostname) n1 n2" >"$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts

export SLURM_CONF="$folder/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/%n.pid
SlurmdSpoolDir=$folder/%n
NodeName=n[1-2] NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=4
PartitionName=all Nodes=ALL Default=YES
END

slurmctld -D >"$folder/slurmctld.log" 2>&1 &
for node in n1 n2; do
  mkdir "$folder/$node"
  slurmd -D -N $node >"$folder/$node.log" 2>&1 &
done
tries=0
until [ "$(sinfo --noheader --states=idle --format=%D 2>/dev/null)" = 2 ]; do
  [ $((tries += 1)) -lt 100 ] || { cat "$folder"/*.log; exit 1; }
  sleep 0.2
done
sh -c "$2"
