package native

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/native/rawproc"
)

const (
	// standInID is the host id of a command whose workspace belongs to root. It lies above the
	// ranges that systemd and useradd give to accounts and containers.
	standInID = 2_000_000_000
	// minIDs is the least that a container gives its root; the last three are reserved.
	minIDs = 65536
)

// identity is who a command is.
type identity struct {
	// uid and gid hold inside the sandbox, outerUID and outerGID in the zygote.
	uid, gid           int
	outerUID, outerGID int
	// swapped is set when the workspace's mounts must show root's files as the stand-in's.
	swapped bool
}

// availableIDs returns how many ids, from 0 up, this process can take on. It is 0 unless the
// process is root with a real range, as opposed to the lone id of `unshare -r`.
func availableIDs() uint32 {
	table, _ := os.ReadFile("/proc/self/uid_map")
	var ids uint32
	for line := range strings.Lines(string(table)) {
		var inner, outer, count uint32
		if _, err := fmt.Sscan(line, &inner, &outer, &count); err == nil && inner == ids {
			ids += count
		}
	}
	if os.Geteuid() != 0 || ids < minIDs {
		return 0
	}
	return ids
}

func (c *config) standIn() int {
	if c.IDs > standInID {
		return standInID
	}
	return minIDs - 3
}

func (c *config) identity(req request) identity {
	id := identity{uid: guest.ID(req.UID), gid: guest.ID(req.GID)}
	if c.IDs == 0 {
		return id // the worker's own ids are 0 in the zygote
	}
	outer := func(owner int) int {
		if owner == 0 {
			id.swapped = true
			return c.standIn()
		}
		return owner
	}
	id.outerUID, id.outerGID = outer(req.UID), outer(req.GID)
	return id
}

// makeSwapNamespace returns a user namespace that swaps root with the stand-in and keeps every
// other id. Root needs an id too, because the overlay makes its work files as the zygote.
func (z *zygote) makeSwapNamespace() (int, error) {
	var holder rawproc.Process
	holder.Add("wait", unix.SYS_PPOLL)
	if err := holder.Start(unix.CLONE_NEWUSER, 0); err != nil {
		return 0, err
	}
	defer holder.Wait()
	defer holder.Kill()
	id := uint32(z.standIn())
	table := fmt.Sprintf("0 %[1]d 1\n1 1 %[2]d\n%[1]d 0 1\n%[3]d %[3]d %[4]d\n", id, id-1, id+1, z.IDs-id-1)
	if err := z.mapIDs(holder.PID, table, table); err != nil {
		return 0, err
	}
	return open(z.proc, fmt.Sprintf("%d/ns/user", holder.PID), unix.O_RDONLY)
}

func (z *zygote) mapIDs(pid int, users, groups string) error {
	for name, table := range map[string]string{"uid_map": users, "gid_map": groups} {
		fd, err := open(z.proc, fmt.Sprintf("%d/%s", pid, name), unix.O_WRONLY)
		if err != nil {
			return err
		}
		_, err = unix.Write(fd, []byte(table))
		unix.Close(fd)
		if err != nil {
			return pathError("write", name, err)
		}
	}
	return nil
}

// assume gives the calling thread the command's rights over files and no capability, until it
// calls resume.
func (id identity) assume() error {
	return errors.Join(unix.Setfsgid(id.outerGID), unix.Setfsuid(id.outerUID), setCapabilities(false))
}

func resume() error {
	return errors.Join(setCapabilities(true), unix.Setfsuid(0), unix.Setfsgid(0))
}

func setCapabilities(on bool) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	for i := range sets {
		if sets[i].Effective = 0; on {
			sets[i].Effective = sets[i].Permitted
		}
	}
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}
