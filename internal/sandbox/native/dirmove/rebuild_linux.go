package dirmove

import (
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the nesting of a folder to rebuild; each level holds descriptors open.
const maxDepth = 256

// place is a name in an open folder. No call on it follows a symlink.
type place struct {
	dir  int
	name string
}

func (p place) isFolder() bool {
	var st unix.Stat_t
	return unix.Fstatat(p.dir, p.name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR
}

func (p place) renameTo(to place, flags uint) error {
	return unix.Renameat2(p.dir, p.name, to.dir, to.name, flags)
}

// open opens a folder for listing. It refuses a mount point.
func (p place) open() (int, error) {
	return unix.Openat2(p.dir, p.name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// rebuild replaces a folder by an equal one that lies wholly in the upper layer. If it fails,
// or wanted turns false, the folder keeps its contents.
func rebuild(p place, wanted func() bool) error {
	spare := place{p.dir, ".rename-" + rand.Text()}
	m := mover{wanted}
	if err := m.recreate(p, spare, 0); err != nil {
		return err
	}
	return spare.renameTo(p, unix.RENAME_NOREPLACE)
}

type mover struct{ wanted func() bool }

// move renames an entry, or recreates a folder that cannot be renamed: one from the lower
// layer, or a read-only one.
func (m mover) move(from, to place, depth int) error {
	err := from.renameTo(to, unix.RENAME_NOREPLACE)
	if (errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EACCES)) && from.isFolder() {
		return m.recreate(from, to, depth+1)
	}
	return err
}

// recreate makes the folder to, moves everything in from into it, and removes from.
func (m mover) recreate(from, to place, depth int) (err error) {
	if depth > maxDepth {
		return unix.ELOOP
	}
	source, err := from.open()
	if err != nil {
		return err
	}
	listing := os.NewFile(uintptr(source), from.name)
	defer listing.Close()
	var st unix.Stat_t
	if err := unix.Fstat(source, &st); err != nil {
		return err
	}
	names, err := listing.Readdirnames(0)
	if err != nil {
		return err
	}
	if err := unix.Mkdirat(to.dir, to.name, 0o700); err != nil {
		return err
	}
	target, err := to.open()
	if err != nil {
		return err
	}
	defer unix.Close(target)
	copyAttributes(source, target)
	for _, dir := range []int{source, target} {
		_ = unix.Fchmod(dir, st.Mode&0o7777|0o700) // if this is refused and matters, a move fails
	}

	moved := 0
	for _, name := range names {
		if err = unix.EINTR; m.wanted() {
			err = m.move(place{source, name}, place{target, name}, depth)
		}
		if err != nil {
			break
		}
		moved++
	}
	if err == nil {
		err = unix.Unlinkat(from.dir, from.name, unix.AT_REMOVEDIR)
	}
	if err == nil {
		restore(target, &st)
		return nil
	}
	back := mover{func() bool { return true }}
	for _, name := range names[:moved] {
		_ = back.move(place{target, name}, place{source, name}, depth) // what cannot go back stays in to
	}
	_ = unix.Unlinkat(to.dir, to.name, unix.AT_REMOVEDIR)
	restore(source, &st)
	return err
}

// restore sets a folder's group, times and mode, as far as the command's rights allow.
func restore(dir int, st *unix.Stat_t) {
	_ = unix.Fchown(dir, -1, int(st.Gid))
	_ = unix.UtimesNanoAt(dir, ".", []unix.Timespec{st.Atim, st.Mtim}, 0)
	_ = unix.Fchmod(dir, st.Mode&0o7777)
}

// copyAttributes copies the extended attributes, ACLs among them, that the command could.
func copyAttributes(from, to int) {
	const maxSize = 64 << 10 // the kernel's bound on a list and on a value
	if n, err := unix.Flistxattr(from, nil); err != nil || n == 0 {
		return
	}
	buf := make([]byte, maxSize)
	n, err := unix.Flistxattr(from, buf)
	if err != nil {
		return
	}
	for name := range strings.SplitSeq(string(buf[:n]), "\x00") {
		if size, err := unix.Fgetxattr(from, name, buf); err == nil {
			_ = unix.Fsetxattr(to, name, buf[:size], 0)
		}
	}
}
