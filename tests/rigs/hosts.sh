#!/bin/bash
# Test hosts (network + UTS namespaces) on three networks, each a bridge. Run as root.
# Needs iproute2, nftables and Open MPI 4. The hosts have no route to anywhere else.
#
#   network   host N      carries
#   mgmt      10.77.0.N   Open MPI's launch and control traffic
#   primary   10.77.1.N   MPI messages, unless --mca btl_tcp_if_include mgmt
#   backup    10.77.2.N   whatever the program sends there itself
#
#   hosts.sh up [COUNT] | down              two hosts by default
#   hosts.sh mpirun PER_HOST ARGS...        so many consecutive ranks on each host
#   hosts.sh cut primary|backup [drop|down] lose packets silently (default), or take host 1's NIC down
#   hosts.sh mend primary|backup
#   hosts.sh shape BITS_PER_SECOND|off      limit what each host sends on the primary network
#   hosts.sh bytes primary|backup           bytes that all hosts have sent so far
#
# RIG_NAME (default "mpirig") prefixes the names, so several rigs can coexist.
set -euo pipefail

self=$(realpath "$0")
name=${RIG_NAME:-mpirig}
switch=$name-switch
state=/run/hosts-$name
hosts=()
[[ ! -f $state/names ]] || mapfile -t hosts <"$state/names"

usage() { sed -n 's/^#   hosts.sh/usage: hosts.sh/p' "$self" >&2; exit 2; }
data_link() { [[ ${1:-} =~ ^(primary|backup)$ ]] || usage; }

# enter HOST COMMAND...: `ip netns exec` gives a private mount namespace, so the
# hosts file is replaced for this command only.
# shellcheck disable=SC2016  # The inner shell expands them.
enter() {
  exec ip netns exec "$1" unshare --uts sh -ec \
    'hostname "$1"; mount --bind "$2" /etc/hosts; shift 2; exec "$@"' \
    sh "$1" "$state/hosts" "${@:2}"
}

# start NAMESPACE LINK: without IPv6, whose chatter would be in the counters.
start() {
  ip -n "$1" link set "$2" addrgenmode none
  ip -n "$1" link set "$2" up
}

up() {
  local links=(mgmt primary backup) host number net link
  mkdir "$state" # fails if this rig is already up
  echo '127.0.0.1 localhost' >"$state/hosts"
  ip netns add "$switch"
  for link in "${links[@]}"; do
    ip -n "$switch" link add "$link" type bridge
    start "$switch" "$link"
  done
  for ((number = 1; number <= $1; number++)); do
    host=$name-$number
    ip netns add "$host"
    echo "$host" >>"$state/names"
    echo "10.77.0.$number $host" >>"$state/hosts"
    ip -n "$host" link set lo up
    ip netns exec "$host" nft -f - <<NFT
table inet rig {
  set cut { type ifname; }
  chain input { type filter hook input priority 0; iifname @cut drop; }
}
NFT
    for net in 0 1 2; do
      link=${links[net]}
      ip link add "$link" netns "$host" type veth peer name "$link$number" netns "$switch"
      ip -n "$switch" link set "$link$number" master "$link"
      ip -n "$host" addr add "10.77.$net.$number/24" dev "$link"
      start "$switch" "$link$number"
      start "$host" "$link"
    done
  done
}

down() {
  local host pid
  [[ -d $state ]] || return 0
  for host in "${hosts[@]}" "$switch"; do
    for pid in $(ip netns pids "$host"); do kill -KILL "$pid" 2>/dev/null || true; done
    ip netns delete "$host" || true
  done
  rm -rf "$state"
}

case ${1:-} in
  up) up "${2:-2}" ;;
  down) down ;;
  mpirun) # set through the environment, so that --mca in ARGS overrides them
    export OMPI_MCA_plm=rsh OMPI_MCA_plm_rsh_agent="$self agent" OMPI_MCA_oob_tcp_if_include=mgmt
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=vader,tcp,self OMPI_MCA_btl_tcp_if_include=primary
    export OMPI_MCA_hwloc_base_binding_policy=none # all hosts would pick core 0
    slots=$(printf "%s:$2," "${hosts[@]}")
    enter "${hosts[0]}" mpirun --allow-run-as-root --host "${slots%,}" "${@:3}" ;;
  agent) # stands in for ssh: agent HOST SHELL-WORDS...
    enter "$2" sh -c "${*:3}" ;;
  cut)
    data_link "${2:-}"
    case ${3:-drop} in
      drop) for host in "${hosts[@]}"; do ip netns exec "$host" nft add element inet rig cut "{ $2 }"; done ;;
      down) ip -n "${hosts[0]}" link set "$2" down ;;
      *) usage ;;
    esac ;;
  mend)
    data_link "${2:-}"
    for host in "${hosts[@]}"; do # add first: deleting an absent element is an error
      ip netns exec "$host" nft "add element inet rig cut { $2 }; delete element inet rig cut { $2 }"
      ip -n "$host" link set "$2" up
    done ;;
  shape)
    [[ -n ${2:-} ]] || usage
    queue=(tbf rate "$2bit" burst 128kb latency 100ms)
    [[ $2 != off ]] || queue=(pfifo)
    for host in "${hosts[@]}"; do tc -n "$host" qdisc replace dev primary root "${queue[@]}"; done ;;
  bytes)
    data_link "${2:-}"
    total=0
    for host in "${hosts[@]}"; do
      total=$((total + $(ip netns exec "$host" cat "/sys/class/net/$2/statistics/tx_bytes")))
    done
    echo "$total" ;;
  *) usage ;;
esac
