//go:build linux

package workspace

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// maxFsyncs is the number of files past which one syncfs is cheaper than an fsync each.
const maxFsyncs = 64

// A flusher makes files and folders of one file system durable, all at once. What is added to it
// may still be written until wait.
type flusher struct {
	fds, owned []int
	whole      bool
	early      errgroup.Group
}

// add takes a descriptor that stays open until wait returns.
func (f *flusher) add(fd int) {
	if f.whole {
		return
	}
	f.fds = append(f.fds, fd)
	if len(f.fds) > maxFsyncs {
		f.whole = true
		// The disk can start on the bulk while the caller goes through the rest.
		f.early.Go(func() error { return unix.Syncfs(fd) })
	}
}

// adopt is add for a descriptor that the flusher is to close.
func (f *flusher) adopt(fd int) {
	if f.whole {
		unix.Close(fd)
		return
	}
	f.owned = append(f.owned, fd)
	f.add(fd)
}

func (f *flusher) addPath(t *tree, path string) error {
	switch {
	case f.whole:
	case path == "":
		f.add(t.root)
	default:
		fd, err := t.open(path)
		if err != nil {
			return err
		}
		f.adopt(fd)
	}
	return nil
}

// wait flushes everything and leaves the flusher empty.
func (f *flusher) wait() error {
	defer f.drop()
	if len(f.fds) == 0 {
		return nil
	}
	if f.whole {
		return os.NewSyscallError("syncfs", errors.Join(f.early.Wait(), unix.Syncfs(f.fds[0])))
	}
	var group errgroup.Group
	for _, fd := range f.fds[1:] {
		group.Go(func() error { return unix.Fsync(fd) })
	}
	return os.NewSyscallError("fsync", errors.Join(unix.Fsync(f.fds[0]), group.Wait()))
}

// waitWith is wait, with one more file whose times do not matter.
func (f *flusher) waitWith(fd int) error {
	var data errgroup.Group
	data.Go(func() error { return os.NewSyscallError("fdatasync", unix.Fdatasync(fd)) })
	return errors.Join(f.wait(), data.Wait())
}

// drop empties the flusher without flushing.
func (f *flusher) drop() {
	_ = f.early.Wait()
	closeAll(f.owned...)
	f.fds, f.owned, f.whole = nil, nil, false
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// writeDurably writes to a file in the state, creating it if need be.
func writeDurably(path string, flag int, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close(), syncPath(filepath.Dir(path)))
}

// checkSpace fails unless the file system has room for that many renames and a margin. A command
// that filled the disk has probably left a file cut short, so the margin also keeps that out.
func checkSpace(fd int, where string, renames int) error {
	const margin, perRename = 128 << 10, 512
	var st unix.Statfs_t
	if err := unix.Fstatfs(fd, &st); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	// A file system without a limit reports no blocks or no inodes at all.
	free := st.Bavail * uint64(st.Bsize)
	if st.Blocks > 0 && free < uint64(margin+renames*perRename) || st.Files > 0 && st.Ffree == 0 {
		return fmt.Errorf("the disk that holds the %s is full: %w", where, unix.ENOSPC)
	}
	return nil
}
