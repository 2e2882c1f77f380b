package docker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/statefile"
	"github.com/sluice/sluice/internal/workspace"
)

// What the backend's folder holds.
const (
	ownerFile   = "owner"
	programFile = "supervisor"
	// emptyDir and maskFile cover hidden paths. The mask has no permissions: a file that seemed
	// empty would be read, copied and committed as if it were the real one.
	emptyDir = "empty"
	maskFile = "mask"
	// boxesDir has a folder for each sandbox, and trashDir those that only the daemon's root can remove.
	boxesDir = "boxes"
	trashDir = "trash"
)

// home is the backend's folder.
type home struct {
	dir string
	// owner tells this folder's containers from those of other workers on the same daemon.
	owner string
	lock  *os.File
	umask int
}

func (h *home) path(names ...string) string { return filepath.Join(h.dir, filepath.Join(names...)) }

func openHome(dir string) (h *home, err error) {
	h = &home{}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if h.dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	if h.lock, err = os.Open(h.dir); err != nil {
		return nil, err
	}
	if unix.Flock(int(h.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		err = fmt.Errorf("another worker is using %s", dir)
	} else {
		err = h.furnish()
	}
	if err != nil {
		h.lock.Close()
		return nil, err
	}
	return h, nil
}

func (h *home) furnish() error {
	owner, err := os.ReadFile(h.path(ownerFile))
	if errors.Is(err, os.ErrNotExist) {
		owner = []byte(strings.ToLower(rand.Text()))
		err = statefile.Write(h.path(ownerFile), owner)
	}
	h.owner = string(owner)
	_, mask, _ := strings.Cut(string(fdio.ReadSmall(unix.AT_FDCWD, "/proc/self/status")), "\nUmask:")
	if _, scanErr := fmt.Sscanf(mask, "%o", &h.umask); scanErr != nil {
		h.umask = 0o022
	}
	for _, dir := range []string{emptyDir, boxesDir, trashDir} {
		err = errors.Join(err, os.MkdirAll(h.path(dir), 0o700))
	}
	if made := unix.Mknod(h.path(maskFile), unix.S_IFREG, 0); made != unix.EEXIST {
		err = errors.Join(err, fdio.PathError("make", h.path(maskFile), made))
	}
	return errors.Join(err, os.Chmod(h.path(emptyDir), 0o755), h.copyProgram())
}

// copyProgram keeps the running program where the daemon can see it, and where no upgrade replaces it.
func (h *home) copyProgram() error {
	const self = "/proc/self/exe"
	path := h.path(programFile)
	info, err := os.Stat(self)
	if err = errors.Join(err, os.RemoveAll(path)); err != nil {
		return err
	}
	if info.Mode()&0o555 == 0o555 && unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	// A process forked meanwhile would hold the copy open for writing, and it could not run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	to, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Chmod(0o555), to.Close())
}

// clear discards the folders of an earlier run's sandboxes.
func (h *home) clear() error {
	boxes, err := os.ReadDir(h.path(boxesDir))
	for _, box := range boxes {
		_, discardErr := h.discard(box.Name())
		err = errors.Join(err, discardErr)
	}
	return err
}

// discard removes a sandbox's folder, or moves it to the trash if part of it belongs to root.
func (h *home) discard(name string) (trashed bool, err error) {
	dir := h.path(boxesDir, name)
	if err := unstage(dir); err != nil {
		return false, err
	}
	if workspace.RemoveAll(dir) == nil {
		return false, nil
	}
	return true, os.Rename(dir, h.path(trashDir, name))
}

func (h *home) close() error {
	return errors.Join(os.Remove(h.path(programFile)), h.lock.Close())
}
