#!/bin/sh
# Install a small Debian 12 into .tools/guest-bookworm, once. `make test-sites` boots its disk in qemu, and gives its
# root folder to Apptainer as an image. debootstrap needs root, so this uses sudo if it must.
set -eu
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin
release=bookworm
folder=$(pwd -P)/.tools/guest-$release
packages=linux-image-cloud-amd64,iproute2,nfs-kernel-server,openssh-server,munge,slurmctld,slurmd,slurm-client,python3
packages=$packages,git,python3-pytest # for the CI runs in Apptainer

[ "$(cat "$folder/stamp" 2>/dev/null)" != "$packages" ] || exit 0
[ "$(id -u)" = 0 ] || exec sudo sh scripts/guest_image.sh

echo "Installing Debian $release into $folder"
umask 022
rm -rf --one-file-system "$folder"
mkdir -p "$folder"
# In a private namespace, no mount of debootstrap's outlives it.
if ! unshare --mount --propagation private \
    debootstrap --arch=amd64 --variant=minbase --include="$packages" "$release" "$folder/root" >"$folder/log" 2>&1; then
    echo "debootstrap failed: $(tail -n 5 "$folder/log")" >&2
    exit 1
fi
rm -r "$folder"/root/var/cache/apt/archives/*.deb
install -m 644 "$folder"/root/boot/vmlinuz-* "$folder/kernel"
install -m 644 "$folder"/root/boot/initrd.img-* "$folder/initrd"
mkfs.ext4 -q -d "$folder/root" "$folder/disk" 2G
echo "$packages" >"$folder/stamp"
