package view

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/pathset"
)

// FixGroups says what a worker without root can do about files of other groups.
const FixGroups = "a worker that is not root can change only files of its own user and primary group (others give " +
	"\"Value too large for defined data type\"); chgrp them, start the worker with `sg GROUP`, or run it as root"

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
		return stamp{}, fdio.PathError("stat", path, err)
	}
	return stamp{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino, st.Btime, st.Mode, st.Uid, st.Gid}, nil
}

func (s stamp) isDir() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// Stamps record the host paths that a sandbox depends on.
type Stamps map[string]stamp

// Hold reports whether each path is as it was. A hidden path that has appeared or been replaced
// would have no mask.
func (s Stamps) Hold() bool {
	for path, before := range s {
		if now, _ := stampOf(path); now != before {
			return false
		}
	}
	return true
}

// Plan is a checked spec, with what follows from it.
type Plan struct {
	Spec sandbox.Spec
	// UID and GID own the files that the command makes.
	UID, GID int
	// Alias is the workspace's second path, if it has one.
	Alias  string
	Hidden []Hidden
	// InHome lists what is shown on top of the folders of the Home.
	InHome []pathset.Entry
	// Omitted lists the hidden paths in a Live workspace, relative to it. They need not exist.
	Omitted []string
	// Bash is the shell's path inside, and Env what it starts with.
	Bash string
	Env  []string
}

// Hidden is a host path to mask, with symlinks resolved.
type Hidden struct {
	Path  string
	IsDir bool
}

// Writes reports whether the workspace is writable.
func (p *Plan) Writes() bool { return p.Spec.Upper != "" }

// Plan checks a spec. Unless anyOwner is set, the command acts as the worker's own user.
func (h *Host) Plan(spec sandbox.Spec, anyOwner bool) (plan Plan, stamps Stamps, err error) {
	if err := checkSpec(spec); err != nil {
		return plan, nil, err
	}
	for _, dir := range []*string{&spec.Upper, &spec.Work, &spec.Cache, &spec.Home} {
		if *dir == "" {
			continue
		}
		if *dir, err = resolve(*dir); err != nil {
			return plan, nil, err
		}
	}
	stamps = Stamps{}
	for _, dir := range []string{spec.Workspace, spec.Upper} {
		if dir == "" {
			continue
		}
		if stamps[dir], err = stampOf(dir); err != nil {
			return plan, nil, err
		} else if !stamps[dir].isDir() {
			return plan, nil, fdio.PathError("open", dir, unix.ENOTDIR)
		}
	}
	root := stamps[spec.Workspace]
	plan = Plan{Spec: spec, UID: int(root.uid), GID: int(root.gid)}
	plan.Bash, plan.Env = h.shell(spec.Profile.Image)
	if spec.Terminal {
		plan.Env = withTerminal(plan.Env)
	}
	if !anyOwner {
		plan.UID, plan.GID = os.Geteuid(), os.Getegid()
		if spec.Upper != "" {
			if err := checkOwnership(root, stamps[spec.Upper]); err != nil {
				return plan, nil, err
			}
		}
	}
	// A host folder under /workspace cannot also be there: that path is taken.
	if spec.AtOwnPath && !pathset.Within(spec.Workspace, sandbox.WorkspaceDir) {
		plan.Alias = spec.Workspace
		if coversOwnPlace(plan.Alias) || pathset.Within(plan.Bash, plan.Alias) || slices.Contains([]string{"/usr", "/etc"}, plan.Alias) {
			return plan, nil, errors.New("at its own path it would cover a folder that the sandbox needs; use a folder below it")
		}
	}
	if spec.Home != "" {
		if err := h.furnishHome(&plan, stamps); err != nil {
			return plan, nil, err
		}
	}
	if spec.Live {
		h.planLive(&plan)
	}
	plan.Hidden, err = h.resolveHidden(spec.Workspace, stamps)
	return plan, stamps, err
}

// resolve is [filepath.EvalSymlinks], in two calls for the usual path that has no symlink.
func resolve(path string) (string, error) {
	fd, err := fdio.OpenResolved(path)
	if err != nil {
		return filepath.EvalSymlinks(path)
	}
	return filepath.Clean(path), unix.Close(fd)
}

func checkSpec(spec sandbox.Spec) error {
	for _, path := range append([]string{spec.Workspace, spec.Upper, spec.Work, spec.Cache, spec.Home}, spec.Profile.ReadOnly...) {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%q is not an absolute path", path)
		}
	}
	switch {
	case spec.Workspace != filepath.Clean(spec.Workspace) || spec.Workspace == "/":
		return errors.New("the workspace must be a clean path below /")
	case !spec.Live && filepath.Dir(spec.Upper) != filepath.Dir(spec.Work) || spec.Upper != "" && filepath.Dir(spec.Upper) == spec.Workspace:
		return errors.New("the overlay's folders must be siblings, in a folder other than the workspace")
	case spec.Profile.Memory > 0 && spec.Profile.Memory < minMemory:
		return fmt.Errorf("profile %q: bash needs a memory limit of at least %d MiB", spec.Profile.Name, minMemory>>20)
	}
	return checkLive(spec)
}

// checkOwnership refuses a workspace in which an overlay could write nothing. The user
// namespace of a worker that is not root has only its own user and group.
func checkOwnership(root, upper stamp) error {
	gid := uint32(os.Getegid())
	switch {
	case int(root.uid) != os.Geteuid():
		return fmt.Errorf("it belongs to user %d; run the worker as that user or as root", root.uid)
	case upper.gid != gid || root.gid != gid && root.mode&unix.S_ISGID != 0:
		return fmt.Errorf("its files belong to group %d: %s", root.gid, FixGroups)
	}
	return nil
}

// resolveHidden returns the hidden paths that exist, without those inside another.
func (h *Host) resolveHidden(workspace string, stamps Stamps) ([]Hidden, error) {
	var found []Hidden
	for _, path := range h.hidden {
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
		found = append(found, Hidden{resolved, st.isDir()})
	}
	slices.SortFunc(found, func(a, b Hidden) int { return strings.Compare(a.Path, b.Path) })
	var kept []Hidden
	for _, one := range found {
		// A hidden folder around the workspace does not mask what is inside the workspace.
		if !slices.ContainsFunc(kept, func(outer Hidden) bool {
			return pathset.Within(one.Path, outer.Path) && pathset.Within(one.Path, workspace) == pathset.Within(outer.Path, workspace)
		}) {
			kept = append(kept, one)
		}
	}
	return kept, nil
}

// SearchPath returns the image's PATH, or the entries of the worker's that exist inside a sandbox.
func (h *Host) SearchPath(plan Plan) string {
	if image := plan.Spec.Profile.Image; image != nil {
		return cmp.Or(image.Env["PATH"], "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	}
	var dirs []string
	for _, dir := range h.Tools.Path {
		switch {
		case pathset.Within(dir, plan.Spec.Workspace) && plan.Alias == "":
			dirs = append(dirs, sandbox.WorkspaceDir+strings.TrimPrefix(dir, plan.Spec.Workspace))
		case pathset.Within(dir, plan.Spec.Workspace), pathset.Within(dir, plan.Spec.Profile.ReadOnly...),
			slices.ContainsFunc(h.Tools.Entries, func(e pathset.Entry) bool {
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
