#!/bin/bash
# The first process of the guest. It serves /srv/export by NFS, and starts three nodes that each mount it with caches of
# their own: a compute node, with Slurm, and two login nodes. A node is a mount namespace with an sshd.
set -eux
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
here=${BASH_SOURCE%/*}

start_network() {
    modprobe --all virtio_net nfsd nfsv3 nfsv4
    hostname guest
    echo '127.0.0.1 localhost guest' >/etc/hosts
    ip link set lo up
    ip link set eth0 up
    ip address add 10.0.2.15/24 dev eth0 # where qemu forwards to
}

add_user() {
    echo 'ada:*:1000:1000::/home/ada:/bin/bash' >>/etc/passwd
    echo 'ada:x:1000:' >>/etc/group
    install -d -o ada -g ada /home/ada /srv/export /srv/export/v3 /srv/export/v4
    mkdir -p /nfs/v3 /nfs/v4 /run/sshd
}

start_nfs_server() {
    # The nodes are one client to the server, so a delegation would never be recalled for another node's write.
    echo 0 >/proc/sys/fs/leases-enable
    mount -t nfsd nfsd /proc/fs/nfsd
    rpcbind
    exportfs -o rw,async,fsid=0,no_subtree_check 127.0.0.1:/srv/export
    rpc.mountd
    rpc.nfsd --grace-time 10 --lease-time 10 4
}

start_slurm() {
    local cgroups=/sys/fs/cgroup
    # What systemd would do.
    mount -t cgroup2 cgroup2 $cgroups
    mkdir -p $cgroups/system.slice/slurmd.service
    echo '+cpuset +cpu +memory +pids' | tee $cgroups/{,system.slice/}cgroup.subtree_control
    install -d -o munge /run/munge
    setpriv --reuid=munge --regid=munge --clear-groups munged
    slurmctld -D &
    echo $BASHPID >$cgroups/system.slice/slurmd.service/cgroup.procs
    exec slurmd -D
}

# start_node PORT [COMMAND], in a new mount namespace. Caches last for an hour, so that no test passes by waiting.
start_node() {
    local options=nosharecache,actimeo=3600
    mount -t nfs -o $options,vers=3,nolock 127.0.0.1:/srv/export/v3 /nfs/v3
    mount -t nfs -o $options,vers=4.1 127.0.0.1:/v4 /nfs/v4
    /usr/sbin/sshd -D -e -f /dev/null -p "$1" -h "$here/host_key" \
        -o AuthorizedKeysFile="$here/user_key.pub" -o StrictModes=no -o LogLevel=ERROR -o PidFile=none &
    "${2:-wait}"
}

if (($#)); then
    start_node "$@"
    exit
fi
ln -sfn /proc/self/fd /dev/fd
start_network
add_user
cp "$here"/*.conf /etc/slurm/
start_nfs_server
unshare --mount bash "$0" 2201 start_slurm &
unshare --mount bash "$0" 2202 &
unshare --mount bash "$0" 2203 &
wait -n # any end is a failure, and stops the guest
