package docker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/idmap"
)

const (
	// stageDir, in a sandbox's folder, holds id-mapped mounts while its container starts.
	stageDir = "stage"

	fixRootOwned = "a workspace of root's needs id-mapped mounts that the daemon can see; give it to another user and group, or run the " +
		"worker on the host with user namespaces, under Linux 5.19 or later; in a container, run the worker as the workspace's owner"
)

// swaps holds the user namespaces of id-mapped mounts, by the user and group that take root's place.
type swaps struct {
	mu   sync.Mutex
	open map[[2]int]int
}

func (s *swaps) get(uid, gid int) (int, error) {
	var key [2]int
	for i, id := range []int{uid, gid} {
		if id == 0 {
			key[i] = guest.ID(0)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if namespace, ok := s.open[key]; ok {
		return namespace, nil
	}
	proc, err := fdio.Open(unix.AT_FDCWD, "/proc", unix.O_PATH)
	if err != nil {
		return 0, err
	}
	defer unix.Close(proc)
	namespace, err := idmap.Swap(proc, idmap.Available(), key[0], key[1])
	if err != nil {
		return 0, err
	}
	if s.open == nil {
		s.open = map[[2]int]int{}
	}
	s.open[key] = namespace
	return namespace, nil
}

func (s *swaps) close() {
	for _, namespace := range s.open {
		unix.Close(namespace)
	}
}

// stage mounts the spec's folders so that root's files appear as the command's, and returns a spec
// that names those mounts. They lie on a tmpfs: a daemon that cannot see them finds no folder at all,
// and not an empty one.
func (s *box) stage() (_ sandbox.Spec, err error) {
	spec, top := s.Spec, filepath.Join(s.dir, stageDir)
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w: %s", err, fixRootOwned)
		}
	}()
	namespace, err := s.backend.swaps.get(s.UID, s.GID)
	if err = errors.Join(err, os.Mkdir(top, 0o700)); err != nil {
		return spec, err
	}
	if err := unix.Mount("tmpfs", top, "tmpfs", 0, "mode=700"); err != nil {
		return spec, fdio.PathError("mount", top, err)
	}
	mapped := func(name, path string, attributes uint64) string {
		target := filepath.Join(top, name)
		tree, cloneErr := idmap.Clone(path, attributes, namespace)
		if err = errors.Join(err, cloneErr, os.Mkdir(target, 0o700)); cloneErr == nil {
			err = errors.Join(err, fdio.PathError("mount", target, unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)))
			unix.Close(tree)
		}
		return target
	}
	// Read-only, so that nobody who removes the state folder after a crash can empty the workspace.
	spec.Workspace = mapped("workspace", spec.Workspace, idmap.ReadOnly)
	if s.Writes() {
		layer := mapped("layer", filepath.Dir(spec.Upper), idmap.Writable)
		spec.Upper, spec.Work = filepath.Join(layer, filepath.Base(spec.Upper)), filepath.Join(layer, filepath.Base(spec.Work))
	}
	if spec.Live {
		spec.Work = mapped("mirror", spec.Work, idmap.ReadOnly)
	}
	if spec.Cache != "" {
		spec.Cache = mapped("cache", spec.Cache, idmap.Writable)
	}
	if spec.Home != "" {
		spec.Home = mapped("home", spec.Home, idmap.Writable)
	}
	return spec, err
}

// unstage removes the stage in a sandbox's folder, if there is one. A container keeps its own mounts.
func unstage(dir string) error {
	top := filepath.Join(dir, stageDir)
	_ = unix.Unmount(top, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) // if it is still mounted, the next step fails
	if err := os.Remove(top); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
