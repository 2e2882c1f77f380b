package confine

import (
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	// landlockMinimum is the first version that lets a file be moved between folders.
	landlockMinimum = 2
	// LandlockSockets is the first version that guards Unix sockets by path.
	LandlockSockets = 9
)

// LandlockVersion returns the kernel's ABI version, or 0 if it is of no use.
func LandlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || version < landlockMinimum {
		return 0
	}
	return int(version)
}

// Ruleset allows making and writing files, and reaching sockets, only in the sandbox's own places.
// Read-only mounts stop no write to a FIFO or socket, and a container's /dev is not read-only. Files
// in /dev and in devices can be written but not made.
func Ruleset(version int, plan *view.Plan, devices ...string) (int, error) {
	const making = unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_FIFO | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_REFER | making}
	if version >= LandlockSockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return 0, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	devices = append(devices, "/dev")
	places := slices.Concat([]string{sandbox.TmpDir, sandbox.HomeDir, view.ShmDir}, devices, plan.ScratchDirs())
	if plan.Writes() {
		places = append(places, sandbox.WorkspaceDir)
	}
	for _, place := range places {
		fd, err := fdio.Open(unix.AT_FDCWD, place, unix.O_PATH)
		if err == nil {
			rule := unix.LandlockPathBeneathAttr{Allowed_access: attr.Handled_access_fs, Parent_fd: int32(fd)}
			if slices.Contains(devices, place) {
				rule.Allowed_access = unix.LANDLOCK_ACCESS_FS_WRITE_FILE
			}
			_, _, errno = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
			if unix.Close(fd); errno != 0 {
				err = fdio.PathError("landlock_add_rule", place, errno)
			}
		}
		if err != nil {
			unix.Close(int(ruleset))
			return 0, err
		}
	}
	return int(ruleset), nil
}

// HasUnixSockets reports whether a command may make Unix sockets. A read-only one may not, unless
// Landlock keeps it from the host's.
func HasUnixSockets(version int, writes bool) bool { return writes || version >= LandlockSockets }
