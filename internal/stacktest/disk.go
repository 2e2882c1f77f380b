//go:build linux

package stacktest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk is a small file system in memory, for a test to fill.
type Disk struct {
	t    T
	Dir  string
	size int
}

// NewDisk mounts one until the test ends, which takes root.
func NewDisk(t T, size int) *Disk {
	d := &Disk{t: t, Dir: TempDir(t), size: size}
	Must(t, unix.Mount("sluice-test", d.Dir, "tmpfs", 0, fmt.Sprint("mode=755,size=", size)))
	t.Cleanup(func() { Must(t, unix.Unmount(d.Dir, unix.MNT_DETACH)) })
	return d
}

// Fill takes all the free space, also any that comes free later, until done is true. It never takes
// more than the disk's size, whatever has become of the mount.
func (d *Disk) Fill(done func() bool) {
	ballast, err := os.Create(filepath.Join(d.Dir, "ballast"))
	Must(d.t, err)
	defer ballast.Close()
	Must(d.t, os.Remove(ballast.Name()))
	var taken int64
	Eventually(d.t, "the disk has been full for long enough", func() bool {
		var fs unix.Statfs_t
		Must(d.t, unix.Fstatfs(int(ballast.Fd()), &fs))
		free := int64(fs.Bavail) * fs.Bsize
		if fs.Type != unix.TMPFS_MAGIC || taken+free > int64(d.size) {
			d.t.Fatalf("%s is not the file system that this test made", d.Dir)
		}
		if free == 0 {
			return done()
		}
		// Half at a time, since others write too.
		part := max(free/fs.Bsize/2, 1) * fs.Bsize
		if err := unix.Fallocate(int(ballast.Fd()), 0, taken, part); err == nil {
			taken += part
		} else if !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EINTR) {
			d.t.Fatalf("fill %s: %v", d.Dir, err)
		}
		return false
	})
}
