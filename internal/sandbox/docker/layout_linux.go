package docker

import (
	"archive/tar"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/moby/moby/api/types/mount"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// layout is a container's files. Its methods collect their errors in err.
type layout struct {
	backend *Backend
	name    string
	// mountPoints are the worker's.
	mountPoints []string

	root    skeleton
	mounts  map[string]mount.Mount
	volumes []string
	// links lie in scratch folders, where the supervisor makes them.
	links []pathset.Entry
	binds []mirror.Bind
	// sources are the worker's paths that the daemon is to mount.
	sources []string
	err     error
}

func (b *Backend) newLayout(name string) *layout {
	l := &layout{backend: b, name: name, root: skeleton{}, mounts: map[string]mount.Mount{}}
	l.mountPoints, l.err = mountPoints()
	l.bind(b.home.path(programFile), supervisor.Program, true)
	return l
}

// source returns the daemon's name for a path.
func (l *layout) source(path string) string {
	l.sources = append(l.sources, path)
	named, err := l.backend.daemon.paths.onDaemon(path, l.mountPoints)
	l.err = errors.Join(l.err, err, checkText(path))
	return named
}

func checkText(path string) error {
	if !utf8.ValidString(path) {
		return fmt.Errorf("%q is not UTF-8, as Docker needs a path to be", path)
	}
	return nil
}

// checkSources refuses a symlink in their paths, which a job could have aimed anywhere, and which the
// daemon would follow.
func (l *layout) checkSources() error {
	for _, path := range l.sources {
		fd, err := fdio.OpenResolved(path)
		if err != nil {
			return err
		}
		unix.Close(fd)
	}
	return nil
}

func (l *layout) bind(path, target string, readOnly bool) {
	l.err = errors.Join(l.err, checkText(target))
	l.mounts[target] = mount.Mount{Type: mount.TypeBind, Source: l.source(path), Target: target, ReadOnly: readOnly}
}

// overlay mounts one overlay at each target. Without upper it is read-only, and serves to cut the
// folder's FIFOs and sockets off from the host's.
func (l *layout) overlay(lower, upper, work string, targets ...string) {
	layer := func(path string) string { return view.EscapeLayer(l.source(path)) }
	options := "nosuid,nodev," + view.OverlayOptions + ",lowerdir=" + layer(lower)
	if upper == "" {
		options += ":" + layer(l.backend.home.path(emptyDir))
	} else {
		// Without volatile, unmounting would sync the whole file system under the upper layer.
		options += ",volatile,uuid=off,upperdir=" + layer(upper) + ",workdir=" + layer(work)
	}
	l.volume("overlay", options, upper == "", targets)
}

// volume has the daemon mount one file system, and show it at each target.
func (l *layout) volume(kind, options string, readOnly bool, targets []string) {
	name := fmt.Sprint(l.name, ".", len(l.volumes))
	l.volumes = append(l.volumes, name)
	for _, target := range targets {
		l.err = errors.Join(l.err, checkText(target))
		l.mounts[target] = mount.Mount{Type: mount.TypeVolume, Source: name, Target: target, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{
			NoCopy: true, Labels: l.backend.labels(),
			DriverConfig: &mount.Driver{Name: "local", Options: map[string]string{"type": kind, "device": kind, "o": options}},
		}}
	}
}

// mountsBelow returns the worker's mount points inside dir.
func (l *layout) mountsBelow(dir string) []string {
	return slices.DeleteFunc(slices.Clone(l.mountPoints), func(point string) bool { return point == dir || !pathset.Within(point, dir) })
}

// show adds the system folders and toolchains, or the parts of an image.
func (l *layout) show(entries []pathset.Entry) {
	for _, e := range entries {
		info, err := os.Lstat(e.OnHost())
		switch {
		case pathset.Within(e.Path, "/sys"): // a container has its own
		case e.Target != "" && view.InScratch(e.Path):
			l.links = append(l.links, e)
		case e.Target != "":
			l.root.add(e.Path, node{tar.TypeSymlink, 0o777, e.Target})
		case err == nil && info.IsDir() && view.InScratch(e.Path):
			l.overlay(e.OnHost(), "", "", e.Path)
		default:
			l.bind(e.OnHost(), e.Path, true)
			// Docker would leave these writable. One that it cannot see, or that is covered, is not there.
			for _, point := range l.mountsBelow(e.OnHost()) {
				_, unseen := l.backend.daemon.paths.onDaemon(point, l.mountPoints)
				if _, missing := os.Lstat(point); unseen == nil && missing == nil {
					l.bind(point, strings.TrimPrefix(point, e.Root), true)
				}
			}
		}
	}
}

// scratch returns the mode of each tmpfs. The folders that lead to a mount on one get their own, or
// the runtime would make them as root's.
func (l *layout) scratch() map[string]string {
	modes := map[string]string{sandbox.TmpDir: "1777", view.ShmDir: "1777", sandbox.HomeDir: "700"}
	targets := slices.Collect(maps.Keys(l.mounts))
	maps.DeleteFunc(modes, func(dir, _ string) bool { return slices.Contains(targets, dir) })
	for _, target := range targets {
		for dir := filepath.Dir(target); view.InScratch(dir) && modes[dir] == ""; dir = filepath.Dir(dir) {
			if !pathset.Within(dir, targets...) {
				modes[dir] = "755"
			}
		}
	}
	return modes
}

// layOut works out the sandbox's files. from names the folders to mount for those of its spec.
func (s *box) layOut(from sandbox.Spec) (*layout, error) {
	b := s.backend
	entries, err := s.Entries(b.host.Tools.Entries)
	if err != nil {
		return nil, err
	}
	l := b.newLayout(s.name)
	if below := l.mountsBelow(s.Spec.Workspace); len(below) > 0 {
		return nil, fmt.Errorf("%s is mounted inside the workspace, and would look empty in a container", below[0])
	}
	l.show(entries)
	if !b.relay {
		l.bind(filepath.Join(s.dir, linkDir), supervisor.LinkDir, true)
	}
	// A tmpfs gets the mode of its mount point.
	l.root.add(sandbox.TmpDir, node{kind: tar.TypeDir, mode: 0o1777})
	l.root.add(sandbox.HomeDir, node{kind: tar.TypeDir, mode: 0o700})
	l.root.add(view.EmptyDir, folder)
	for path, content := range s.Files() {
		name := filepath.Base(path)
		l.root.add(filepath.Join(guest.RunDir, name), node{tar.TypeReg, 0o644, content})
		if i := slices.IndexFunc(entries, func(e pathset.Entry) bool { return pathset.Within(path, e.Path) }); i >= 0 {
			if _, missing := os.Stat(entries[i].Root + path); missing == nil {
				own := filepath.Join(s.dir, name)
				l.err = errors.Join(l.err, os.WriteFile(own, []byte(content), 0o644), os.Chmod(own, 0o644))
				l.bind(own, path, true)
			}
		}
	}
	targets := []string{sandbox.WorkspaceDir}
	if s.Alias != "" {
		targets = append(targets, s.Alias)
	}
	if s.Spec.Live {
		s.layOutLive(l, from, targets)
	} else {
		l.overlay(from.Workspace, from.Upper, from.Work, targets...)
	}
	if from.Cache != "" {
		l.bind(from.Cache, guest.CacheDir, false)
	}
	if from.Home != "" {
		for place, folder := range view.HomeFolders(from.Home) {
			l.bind(folder, place, false)
		}
		l.links = slices.DeleteFunc(l.links, func(e pathset.Entry) bool { return slices.Contains(s.InHome, e) })
	}
	for path, isDir := range s.Masks(entries) {
		l.bind(b.home.path(map[bool]string{true: emptyDir, false: maskFile}[isDir]), path, true)
	}
	return l, errors.Join(l.err, l.checkSources())
}

// layOutLive mounts the mirror at each target, with the workspace's parts and the scratch folders on it.
func (s *box) layOutLive(l *layout, from sandbox.Spec, targets []string) {
	var err error
	l.binds, err = mirror.Binds(s.Spec)
	l.err = errors.Join(l.err, err)
	for _, target := range targets {
		l.bind(mirror.Dir(from), target, true)
		for _, bind := range l.binds {
			l.bind(filepath.Join(from.Workspace, bind.Path), filepath.Join(target, bind.Path), true)
		}
	}
	for _, dir := range s.Spec.Scratch {
		var places []string
		for _, target := range targets {
			places = append(places, filepath.Join(target, dir))
		}
		l.volume("tmpfs", s.tmpfsOptions("755"), false, places)
	}
}
