package native

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// standInID is the host id of a command whose workspace belongs to root. It lies above the ranges
// that systemd and useradd give to accounts and containers.
const standInID = 2_000_000_000

// identity is who a command is.
type identity struct {
	// uid and gid hold inside the sandbox, outerUID and outerGID in the zygote.
	uid, gid           int
	outerUID, outerGID int
	// diskUID and diskGID own its files, as the zygote sees them.
	diskUID, diskGID int
	// swapped is set when the workspace's mounts must show root's files as the stand-in's.
	swapped bool
}

func (c *config) standIn() int {
	if c.IDs > standInID {
		return standInID
	}
	return idmap.MinIDs - 3
}

func (c *config) identity(req view.Plan) identity {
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
	id.diskUID, id.diskGID = req.UID, req.GID
	return id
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
