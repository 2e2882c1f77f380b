// Package idmap lets a root worker show root's files as those of a user without rights.
package idmap

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
)

// MinIDs is the least that a container gives its root; the last three are reserved.
const MinIDs = 65536

// Fix says what to do where a mount cannot be id-mapped.
const Fix = "give the workspace to a user and group other than root, or keep it and the state folder on ext4, " +
	"XFS or Btrfs under Linux 5.19 or later"

// The attributes of a clone.
const (
	Writable = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	ReadOnly = Writable | unix.MOUNT_ATTR_RDONLY
)

// Clone copies the mounts at and below a path without symlinks, and attaches them nowhere. namespace
// comes from [Swap], or is 0 to keep the owners.
func Clone(path string, attributes uint64, namespace int) (int, error) {
	source, err := fdio.OpenResolved(path)
	if err != nil {
		return 0, err
	}
	defer unix.Close(source)
	fd, err := unix.OpenTree(source, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return 0, fdio.PathError("open_tree", path, err)
	}
	// Private, or a later mount on the host would appear inside, and be writable.
	attr := unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if namespace != 0 {
		attr.Attr_set |= unix.MOUNT_ATTR_IDMAP
		attr.Userns_fd = uint64(namespace)
	}
	if err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err == nil {
		return fd, nil
	}
	if unix.Close(fd); namespace != 0 {
		return 0, fmt.Errorf("%s cannot be an id-mapped mount (%w): %s", path, err, Fix)
	}
	return 0, fdio.PathError("set mount flags", path, err)
}

// Available returns how many ids, from 0 up, this process can take on. It is 0 unless the
// process is root with a real range, as opposed to the lone id of `unshare -r`.
func Available() uint32 {
	table, _ := os.ReadFile("/proc/self/uid_map")
	var ids uint32
	for line := range strings.Lines(string(table)) {
		var inner, outer, count uint32
		if _, err := fmt.Sscan(line, &inner, &outer, &count); err == nil && inner == ids {
			ids += count
		}
	}
	if os.Geteuid() != 0 || ids < MinIDs {
		return 0
	}
	return ids
}

// Swap returns a user namespace, for id-mapped mounts, that swaps root with uid and gid and keeps
// the rest of the ids. Root needs an id too, because an overlay makes its work files as root.
// proc is an open procfs of the caller's PID namespace.
func Swap(proc int, ids uint32, uid, gid int) (int, error) {
	var holder rawproc.Process
	holder.Add("wait", unix.SYS_PPOLL)
	if err := holder.Start(unix.CLONE_NEWUSER, 0); err != nil {
		return 0, err
	}
	defer holder.Wait()
	defer holder.Kill()
	table := func(id uint32) string {
		if id == 0 {
			return fmt.Sprintln(0, 0, ids)
		}
		return fmt.Sprintf("0 %[1]d 1\n1 1 %[2]d\n%[1]d 0 1\n%[3]d %[3]d %[4]d\n", id, id-1, id+1, ids-id-1)
	}
	if err := Write(proc, holder.PID, table(uint32(uid)), table(uint32(gid))); err != nil {
		return 0, err
	}
	return fdio.Open(proc, fmt.Sprintf("%d/ns/user", holder.PID), unix.O_RDONLY)
}

// Write sets the tables of a process's new user namespace.
func Write(proc, pid int, users, groups string) error {
	for name, table := range map[string]string{"uid_map": users, "gid_map": groups} {
		fd, err := fdio.Open(proc, fmt.Sprintf("%d/%s", pid, name), unix.O_WRONLY)
		if err != nil {
			return err
		}
		_, err = unix.Write(fd, []byte(table))
		unix.Close(fd)
		if err != nil {
			return fdio.PathError("write", name, err)
		}
	}
	return nil
}
