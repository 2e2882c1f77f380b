package native

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/view"
)

const (
	procFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

	writable, readOnly = idmap.Writable, idmap.ReadOnly
)

func mount(source, target, fsType string, flags uintptr, options string) error {
	return fdio.PathError("mount "+fsType, target, unix.Mount(source, target, fsType, flags, options))
}

// trees holds copies of host mounts that are not attached anywhere, by host path. They are
// taken while the host is still in view, and attached once it no longer is.
type trees map[string]int

// take copies the mounts at and below a path without symlinks. idMap is a user namespace, or 0.
func (t trees) take(path string, attributes uint64, idMap int) error {
	return t.takeFrom(path, path, attributes, idMap)
}

// takeFrom is take for a tree that is known by another name than its path.
func (t trees) takeFrom(name, path string, attributes uint64, idMap int) error {
	fd, err := idmap.Clone(path, attributes, idMap)
	if err == nil {
		t[name] = fd
	}
	return err
}

func (t trees) attach(path, target string) error {
	return fdio.PathError("mount "+path+" at", target, unix.MoveMount(t[path], "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// attachResolved is attach for a target that must have no symlink in it.
func (t trees) attachResolved(path, target string) error {
	fd, err := fdio.OpenResolved(target)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return fdio.PathError("mount", target, unix.MoveMount(t[path], "", fd, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
}

// show attaches a tree at its host path, which it first creates.
func (t trees) show(path string) error {
	var st unix.Stat_t
	if err := unix.Fstat(t[path], &st); err != nil {
		return fdio.PathError("stat", path, err)
	}
	var err error
	if st.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = os.MkdirAll(path, 0o755)
	} else {
		err = writeFile(path, "")
	}
	if err != nil {
		return err
	}
	return t.attach(path, path)
}

func (t trees) close() {
	for _, fd := range t {
		unix.Close(fd)
	}
}

func writeFile(path, content string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
}

func symlink(target, path string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.Symlink(target, path))
}

// mask covers a folder with an empty one, and a file with a device that cannot be opened. An
// empty file would be read, copied and committed as if it were the real one.
func mask(path string, isDir bool) error {
	if isDir {
		return mount(view.EmptyDir, path, "", unix.MS_BIND, "")
	}
	t := trees{}
	defer t.close()
	if err := t.take(os.DevNull, readOnly, 0); err != nil {
		return err
	}
	return t.attach(os.DevNull, path)
}
