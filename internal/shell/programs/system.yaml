# Programs that describe or change the machine.

whoami logname: {kind: read, prints: =agent}
id groups uname arch nproc uptime free vmstat iostat mpstat lscpu lsblk lsmem lsmod lspci lsusb lsb_release: {kind: read, operands: text...}
tty locale getconf printenv dpkg-query apt-cache blkid: {kind: read, operands: text...}
ps pgrep pidof pstree top lsof w who users last netstat df findmnt: {kind: read, tags: machine, operands: text...}
ss: {kind: read, tags: machine, operands: text..., with: {-K --kill: {tags: other-system host}}}
date: {kind: read, operands: text..., options: {text: -d --date -r --reference -s --set, attached: -I, read: -f --file}, with: {-s --set: {tags: other-system host}}}
hostname: {kind: read, operands: text..., tags: other-system host, bare: {tags: machine}}
getent: {kind: read, operands: text..., commands: {shadow gshadow: {tags: credentials}, hosts ahosts ahostsv4 ahostsv6: {operands: host...}}}

shutdown reboot halt poweroff kexec: {tags: halt, operands: text...}
init telinit: {tags: other-system host, operands: text..., with: {"[016sS]": {tags: halt}}}
systemctl:
  tags: other-system host
  operands: text...
  options: {text: -t --type -p --property -n --lines -o --output -H --host -M --machine --state -s --signal}
  bare: {tags: other-system host diagnostic}
  commands:
    reboot poweroff halt kexec soft-reboot suspend hibernate hybrid-sleep rescue emergency: {tags: halt}
    start isolate: {with: {reboot.target poweroff.target halt.target shutdown.target rescue.target emergency.target: {tags: halt}}}
    status show cat is-active is-enabled is-failed is-system-running list-units list-unit-files list-timers list-sockets list-dependencies:
      {tags: other-system host diagnostic}
journalctl:
  tags: other-system host diagnostic
  operands: text...
  with:
    --vacuum-size --vacuum-time --vacuum-files --rotate --flush --sync --setup-keys --update-catalog --relinquish-var --smart-relinquish-var --cursor-file:
      {tags: other-system host}
dmesg: {tags: other-system host diagnostic, with: {-c -C -D -E -n --clear --read-clear --console-off --console-on --console-level: {tags: other-system host}}}
loginctl: {tags: other-system host, operands: text..., commands: {reboot poweroff: {tags: halt}}}
service rc-service rc-update update-rc.d chkconfig invoke-rc.d supervisorctl launchctl systemd-run machinectl busctl: {tags: other-system host, operands: text...}
hostnamectl timedatectl localectl resolvectl networkctl nmcli hwclock ntpdate chronyc at atrm batch wall: {tags: other-system host, operands: text...}
iptables ip6tables iptables-restore nft ufw firewall-cmd tc ethtool ifup ifdown dhclient wg wg-quick tailscale tcpdump: {tags: other-system host, operands: text...}
useradd userdel usermod adduser deluser groupadd groupdel groupmod addgroup passwd chpasswd gpasswd chsh chage: {tags: other-system host, operands: text...}
modprobe insmod rmmod umount swapon swapoff losetup setenforce update-grub grub-install update-initramfs efibootmgr: {tags: other-system host, operands: text...}
zfs zpool mdadm dmsetup lvcreate lvextend lvreduce lvremove vgcreate vgremove update-alternatives update-ca-certificates: {tags: other-system host, operands: text...}
crontab: {tags: other-system host}
mount: {tags: other-system host, operands: text..., options: {text: -t}, bare: {kind: read, tags: machine}, with: {-a --all: {tags: other-system host}}}
ldconfig: {tags: other-system host, with: {-p --print-cache: {kind: read, tags: none}}}
sysctl: {kind: read, operands: text..., with: {"-w --write -p --load --system *=*": {kind: run, tags: other-system host}}}
ifconfig route arp: {tags: other-system host, operands: text..., bare: {kind: read, tags: machine}}
ip:
  kind: read
  tags: machine
  operands: text...
  style: long
  commands:
    a addr address l link r route n neigh rule netns:
      commands:
        add del delete set change replace flush exec: {kind: run, tags: other-system host}

mkfs mkfs.* mke2fs mkswap mkdosfs mkntfs newfs blkdiscard pvcreate pvremove tune2fs resize2fs e2fsck fsck fsck.* badblocks debugfs:
  {operands: write..., options: {text: -t --type -L -b -U -O -E}}
fdisk sfdisk cfdisk gdisk sgdisk parted: {operands: write..., with: {-l --list --print --dump: {kind: read, operands: text...}}}
wipefs hdparm: {operands: write...}
cryptsetup nvme: {operands: text write...}
ddrescue: {operands: read write...}

apt apt-get aptitude:
  operands: text...
  tags: package-install host
  reaches: preset:apt
  options: {text: -o -t -c}
  commands:
    list show search policy depends rdepends: {kind: read, tags: none, reaches: none}
    remove purge autoremove clean autoclean: {tags: other-system host, reaches: none}
dpkg:
  tags: other-system host
  with:
    -l --list -L --listfiles -s --status -S --search -I --info -c --contents --print-architecture --get-selections --compare-versions: {kind: read, tags: none}
    -b --build -x --extract: {tags: none}
rpm: {tags: other-system host, with: {-q --query: {tags: none}}}
yum dnf microdnf zypper apk pacman yay emerge snap flatpak nix-env add-apt-repository:
  {operands: text..., tags: package-install host, reaches: unknown}
brew port: {operands: text..., tags: package-install, reaches: unknown, with: {--prefix: {tags: none, reaches: none}}, commands: {list ls config: {tags: none, reaches: none}}}
