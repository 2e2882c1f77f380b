package native

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
)

const (
	// landlockMinimum is the first version that lets a file be moved between folders.
	landlockMinimum = 2
	// landlockSockets is the first version that guards Unix sockets by path.
	landlockSockets = 9
)

// landlockVersion returns the kernel's ABI version, or 0 if it is of no use.
func landlockVersion() int {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 || version < landlockMinimum {
		return 0
	}
	return int(version)
}

// makeRuleset allows writing to files and reaching sockets only in the sandbox's own places.
// Read-only mounts stop every other change, but not these.
func (c *cell) makeRuleset() (int, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_REFER}
	if c.Landlock >= landlockSockets {
		attr.Handled_access_fs |= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return 0, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	places := []string{sandbox.TmpDir, sandbox.HomeDir, "/dev"}
	if c.writes() {
		places = append(places, sandbox.WorkspaceDir)
	}
	for _, place := range places {
		fd, err := open(unix.AT_FDCWD, place, unix.O_PATH)
		if err == nil {
			rule := unix.LandlockPathBeneathAttr{Allowed_access: attr.Handled_access_fs, Parent_fd: int32(fd)}
			_, _, errno = unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
			if unix.Close(fd); errno != 0 {
				err = pathError("landlock_add_rule", place, errno)
			}
		}
		if err != nil {
			unix.Close(int(ruleset))
			return 0, err
		}
	}
	return int(ruleset), nil
}
