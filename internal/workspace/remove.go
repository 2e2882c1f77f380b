//go:build linux

package workspace

import (
	"crypto/rand"
	"errors"

	"golang.org/x/sys/unix"
)

// removeAll removes name from dir, whatever its modes and depth.
func removeAll(dir int, name string) error {
	if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
		return ignore(err, unix.ENOENT)
	}
	return pathError("remove", name, new(remover).removeDir(dir, name, 0))
}

// A remover bounds its open folders by moving deep ones into the top one for later.
type remover struct {
	top     int
	hoisted []string
	buf     [8 << 10]byte
}

func (r *remover) removeDir(dir int, name string, depth int) error {
	const maxOpen = 64
	err := unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	if !errors.Is(err, unix.ENOTEMPTY) {
		return ignore(err, unix.ENOENT)
	}
	if found, err := statAt(dir, name); err == nil && found.locked() {
		if err := chmodAt(dir, name, 0o700); err != nil {
			return err
		}
	}
	if depth == maxOpen {
		later := rand.Text()
		r.hoisted = append(r.hoisted, later)
		return unix.Renameat(dir, name, r.top, later)
	}
	fd, err := unix.Openat(dir, name, dirFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if depth == 0 {
		r.top = fd
	}
	names, err := (&tree{root: fd, buf: r.buf[:]}).names("")
	for _, child := range names {
		failure := unix.Unlinkat(fd, child, 0)
		if errors.Is(failure, unix.EISDIR) {
			failure = r.removeDir(fd, child, depth+1)
		}
		if err == nil {
			err = ignore(failure, unix.ENOENT)
		}
	}
	for i := 0; depth == 0 && err == nil && i < len(r.hoisted); i++ {
		err = r.removeDir(fd, r.hoisted[i], 1)
	}
	if err != nil {
		return err
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}
