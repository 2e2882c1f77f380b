package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// minMemory is the least memory limit under which bash reliably starts.
const minMemory = 8 << 20

// stamp tells one file from another that later takes its path. A missing file's is zero.
type stamp struct {
	device, inode uint64
	born          unix.StatxTimestamp
	mode          uint16
	uid, gid      uint32
}

func stampOf(path string) (stamp, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st); err != nil {
		return stamp{}, pathError("stat", path, err)
	}
	return stamp{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Btime, st.Mode, st.Uid, st.Gid}, nil
}

func (s stamp) isDir() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// plan checks a spec and works out what the zygote is to build. The stamps record the host
// paths that the sandbox depends on.
func (b *Backend) plan(spec sandbox.Spec) (req request, stamps map[string]stamp, err error) {
	if err := checkSpec(spec); err != nil {
		return req, nil, err
	}
	for _, dir := range []*string{&spec.Upper, &spec.Work, &spec.Cache} {
		if *dir == "" {
			continue
		}
		if *dir, err = resolve(*dir); err != nil {
			return req, nil, err
		}
	}
	stamps = map[string]stamp{}
	for _, dir := range []string{spec.Workspace, spec.Upper} {
		if dir == "" {
			continue
		}
		if stamps[dir], err = stampOf(dir); err != nil {
			return req, nil, err
		} else if !stamps[dir].isDir() {
			return req, nil, pathError("open", dir, unix.ENOTDIR)
		}
	}
	root := stamps[spec.Workspace]
	req = request{Spec: spec, UID: int(root.uid), GID: int(root.gid)}
	if b.config.IDs == 0 {
		req.UID, req.GID = os.Geteuid(), os.Getegid()
		if spec.Upper != "" {
			if err := checkOwnership(root, stamps[spec.Upper]); err != nil {
				return req, nil, err
			}
		}
	}
	// A host folder under /workspace cannot also be there: that path is taken.
	if spec.AtOwnPath && !pathset.Within(spec.Workspace, sandbox.WorkspaceDir) {
		req.Alias = spec.Workspace
		if coversOwnPlace(req.Alias) || pathset.Within(b.config.Bash, req.Alias) || slices.Contains([]string{"/usr", "/etc"}, req.Alias) {
			return req, nil, errors.New("at its own path it would cover a folder that the sandbox needs; use a folder below it")
		}
	}
	req.Hidden, err = b.resolveHidden(spec.Workspace, stamps)
	return req, stamps, err
}

// resolve is [filepath.EvalSymlinks], in two calls for the usual path that has no symlink.
func resolve(path string) (string, error) {
	fd, err := openResolved(path)
	if err != nil {
		return filepath.EvalSymlinks(path)
	}
	return filepath.Clean(path), unix.Close(fd)
}

func checkSpec(spec sandbox.Spec) error {
	for _, path := range append([]string{spec.Workspace, spec.Upper, spec.Work, spec.Cache}, spec.Profile.ReadOnly...) {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%q is not an absolute path", path)
		}
	}
	switch {
	case spec.Workspace != filepath.Clean(spec.Workspace) || spec.Workspace == "/":
		return errors.New("the workspace must be a clean path below /")
	case filepath.Dir(spec.Upper) != filepath.Dir(spec.Work) || spec.Upper != "" && filepath.Dir(spec.Upper) == spec.Workspace:
		return errors.New("the overlay's folders must be siblings, in a folder other than the workspace")
	case spec.Profile.Memory > 0 && spec.Profile.Memory < minMemory:
		return fmt.Errorf("profile %q: bash needs a memory limit of at least %d MiB", spec.Profile.Name, minMemory>>20)
	}
	return nil
}

// checkOwnership refuses a workspace in which an overlay could write nothing. The user
// namespace of a worker that is not root has only its own user and group.
func checkOwnership(root, upper stamp) error {
	gid := uint32(os.Getegid())
	switch {
	case int(root.uid) != os.Geteuid():
		return fmt.Errorf("it belongs to user %d; run the worker as that user or as root", root.uid)
	case upper.gid != gid || root.gid != gid && root.mode&unix.S_ISGID != 0:
		return fmt.Errorf("its files belong to group %d: %s", root.gid, fixGroups)
	}
	return nil
}

// resolveHidden returns the hidden paths that exist, without those inside another.
func (b *Backend) resolveHidden(workspace string, stamps map[string]stamp) ([]hiddenPath, error) {
	var found []hiddenPath
	for _, path := range b.hidden {
		st, err := stampOf(path)
		// What the worker cannot reach, no command can.
		if stamps[path] = st; errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOTDIR) {
			continue
		}
		resolved, err := resolve(path)
		if err != nil {
			return nil, err
		}
		if resolved == workspace {
			return nil, errors.New("it is a folder that Sluice hides from commands")
		}
		found = append(found, hiddenPath{resolved, st.isDir()})
	}
	slices.SortFunc(found, func(a, b hiddenPath) int { return strings.Compare(a.Path, b.Path) })
	var kept []hiddenPath
	for _, h := range found {
		// A hidden folder around the workspace does not mask what is inside the workspace.
		if !slices.ContainsFunc(kept, func(outer hiddenPath) bool {
			return pathset.Within(h.Path, outer.Path) && pathset.Within(h.Path, workspace) == pathset.Within(outer.Path, workspace)
		}) {
			kept = append(kept, h)
		}
	}
	return kept, nil
}

// searchPath returns the entries of the worker's PATH that exist inside a sandbox.
func (b *Backend) searchPath(req request) string {
	var dirs []string
	for _, dir := range b.tools.Path {
		switch {
		case pathset.Within(dir, req.Spec.Workspace) && req.Alias == "":
			dirs = append(dirs, sandbox.WorkspaceDir+strings.TrimPrefix(dir, req.Spec.Workspace))
		case pathset.Within(dir, req.Spec.Workspace), pathset.Within(dir, req.Spec.Profile.ReadOnly...),
			slices.ContainsFunc(b.tools.Entries, func(e pathset.Entry) bool {
				return pathset.Within(dir, e.Path) || filepath.Dir(e.Path) == dir
			}):
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range []string{"/usr/bin", "/bin"} {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
