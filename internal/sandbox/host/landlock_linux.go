package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/pathtree"
)

const (
	// landlockMinimum is the first version that guards truncation.
	landlockMinimum = 3
	// landlockScopes is the first version that guards signals.
	landlockScopes = 6

	readFile     = unix.LANDLOCK_ACCESS_FS_READ_FILE
	changeFile   = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE
	changeFolder = changeFile | unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE | unix.LANDLOCK_ACCESS_FS_MAKE_DIR |
		unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO |
		unix.LANDLOCK_ACCESS_FS_MAKE_SYM | unix.LANDLOCK_ACCESS_FS_REFER
	makeDevice = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
)

// ruleset allows reading all but the hidden paths, and changing only writes. A process under it
// also cannot read the memory or environment of one that is not.
func (m *Machine) ruleset(writes []string) (*os.File, error) {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: readFile | changeFolder | makeDevice}
	if m.landlock >= landlockScopes {
		attr.Scoped = unix.LANDLOCK_SCOPE_SIGNAL
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	ruleset := os.NewFile(fd, "ruleset")
	m.allowReading(fd, "/")
	for _, path := range append([]string{os.DevNull}, writes...) {
		if err := allow(fd, path, 0, changeFolder); err != nil {
			ruleset.Close()
			return nil, fmt.Errorf("the rule lets the command write to %s: %w", path, err)
		}
	}
	return ruleset, nil
}

// allowReading names everything around the hidden paths, since Landlock knows no exceptions.
func (m *Machine) allowReading(ruleset uintptr, path string) {
	if slices.Contains(m.options.Hidden, path) {
		return
	}
	if !slices.ContainsFunc(m.options.Hidden, func(hidden string) bool { return path == "/" || pathtree.Within(path, hidden) }) {
		_ = allow(ruleset, path, unix.O_NOFOLLOW, readFile) // or it stays unreadable
		return
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		m.allowReading(ruleset, filepath.Join(path, entry.Name()))
	}
}

func allow(ruleset uintptr, path string, flags int, rights uint64) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if err := unix.Fstat(fd, &info); err != nil {
		return err
	}
	if info.Mode&unix.S_IFMT != unix.S_IFDIR {
		rights &= readFile | changeFile
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: rights, Parent_fd: int32(fd)}
	if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
