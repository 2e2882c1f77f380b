package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// enter moves the calling thread into the sandbox's new namespaces and mounts its folders.
// Mounts that only serve as steps are covered and not unmounted, which would wait for RCU.
func (c *cell) enter() error {
	t, err := c.template(c.Plan, c.id)
	if err != nil {
		return err
	}
	defer unix.Close(t.namespace)
	// The workspace has a set of its own, since a profile may show the same path.
	workspace, others := trees{}, trees{}
	defer workspace.close()
	defer others.close()
	if err := c.takeTrees(t, workspace, others); err != nil {
		return err
	}

	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	if err := unix.Setns(t.namespace, unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("setns", err)
	}
	if err := unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWPID); err != nil {
		return fmt.Errorf("%w: unshare: %w", errNoNamespaces, err)
	}
	if err := c.mountWorkspace(workspace); err != nil {
		return err
	}
	if err := c.mountScratch(); err != nil {
		return err
	}
	if err := c.mountLate(t, others); err != nil {
		return err
	}
	if err := c.maskHidden(t); err != nil {
		return err
	}
	if err := c.mountHome(others); err != nil {
		return err
	}
	if err := mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "ptmxmode=666,max=64"); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(guest.Hostname)); err != nil {
		return os.NewSyscallError("sethostname", err)
	}
	return c.enterNetwork()
}

func (c *cell) takeTrees(t template, workspace, others trees) error {
	idMap := 0
	if c.id.swapped {
		idMap = c.swapIDs
	}
	err := workspace.take(c.Spec.Workspace, readOnly, idMap)
	if err == nil && c.Writes() {
		err = workspace.take(filepath.Dir(c.Spec.Upper), writable, idMap)
	}
	if err == nil && c.Spec.Live {
		c.binds, err = mirror.Binds(c.Spec)
		err = errors.Join(err, workspace.take(mirror.Dir(c.Spec), readOnly, idMap))
	}
	if cache := c.Spec.Cache; cache != "" {
		err = errors.Join(err, others.take(cache, writable, idMap), os.Chown(cache, c.id.diskUID, c.id.diskGID))
	}
	if c.Spec.Home != "" {
		for place, folder := range view.HomeFolders(c.Spec.Home) {
			err = errors.Join(err, others.takeFrom(place, folder, writable, idMap))
		}
	}
	for _, e := range t.late {
		if e.Target == "" {
			err = errors.Join(err, others.take(e.Path, readOnly, 0))
		}
	}
	return err
}

func (c *cell) mountWorkspace(host trees) error {
	if c.Spec.Live {
		return c.mountMirror(host)
	}
	if err := host.attach(c.Spec.Workspace, sandbox.WorkspaceDir); err != nil {
		return err
	}
	if !c.Writes() {
		if c.needsShield() {
			return shield(sandbox.WorkspaceDir)
		}
		return nil
	}
	if err := host.attach(filepath.Dir(c.Spec.Upper), sandbox.TmpDir); err != nil {
		return err
	}
	staged := func(path string) string { return view.EscapeLayer(sandbox.TmpDir + "/" + filepath.Base(path)) }
	// Without volatile, unmounting would sync the whole file system under the upper layer.
	return mountOverlay(sandbox.WorkspaceDir, 0,
		"volatile,uuid=off,lowerdir="+sandbox.WorkspaceDir+",upperdir="+staged(c.Spec.Upper)+",workdir="+staged(c.Spec.Work))
}

// mountMirror takes the mirror's binds from a mount of the workspace that is later covered.
func (c *cell) mountMirror(host trees) error {
	if err := errors.Join(host.attach(c.Spec.Workspace, sandbox.TmpDir), host.attach(mirror.Dir(c.Spec), sandbox.WorkspaceDir)); err != nil {
		return err
	}
	for _, bind := range c.binds {
		part := trees{}
		err := part.takeFrom(bind.Path, sandbox.TmpDir+"/"+bind.Path, readOnly, 0)
		if err == nil {
			err = part.attach(bind.Path, sandbox.WorkspaceDir+"/"+bind.Path)
		}
		// The mirror will learn of one that has just been removed.
		if part.close(); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}

// needsShield reports whether a plain read-only mount of the workspace would not do. Landlock
// guards its FIFOs and sockets, but not under a writable folder; and a mask on a file falls off
// when an editor replaces that file on the host.
func (c *cell) needsShield() bool {
	return c.Landlock == 0 || view.InScratch(c.Alias) || slices.ContainsFunc(c.Hidden, func(h view.Hidden) bool {
		return !h.IsDir && pathset.Within(h.Path, c.Spec.Workspace)
	})
}

// shield covers a folder with a read-only overlay of itself. That has inodes of its own, so
// its FIFOs and sockets lead nowhere.
func shield(dir string) error {
	return mountOverlay(dir, unix.MS_RDONLY, "lowerdir="+view.EscapeLayer(dir)+":"+view.EmptyDir)
}

func mountOverlay(dir string, flags uintptr, layers string) error {
	if err := mount("overlay", dir, "overlay", flags|unix.MS_NOSUID|unix.MS_NODEV, view.OverlayOptions+","+layers); err != nil {
		return fmt.Errorf("%w: %s", err, fixOverlay)
	}
	return nil
}

// mountScratch makes one tmpfs, so that one limit holds, and shows a part of it in each place.
func (c *cell) mountScratch() error {
	if err := mount("tmpfs", sandbox.TmpDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, view.ScratchOptions(c.Spec.Profile)); err != nil {
		return err
	}
	// /tmp comes last, since it covers the tmpfs's root.
	for i, place := range append(c.ScratchDirs(), sandbox.HomeDir, view.ShmDir, sandbox.TmpDir) {
		part, mode := fmt.Sprint(sandbox.TmpDir, "/", i), uint32(0o755)
		switch place {
		case sandbox.HomeDir:
			mode = 0o700
		case view.ShmDir, sandbox.TmpDir:
			mode = 0o1777
		}
		if err := errors.Join(unix.Mkdir(part, 0), unix.Chmod(part, mode), unix.Chown(part, c.id.outerUID, c.id.outerGID)); err != nil {
			return fdio.PathError("make", place, err)
		}
		if err := mount(part, place, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	return nil
}

// mountLate attaches what may lie on the tmpfs: the cache, some toolchains, and the alias.
func (c *cell) mountLate(t template, host trees) error {
	if c.Spec.Cache != "" {
		if err := errors.Join(os.Mkdir(guest.CacheDir, 0o700), host.attach(c.Spec.Cache, guest.CacheDir)); err != nil {
			return err
		}
	}
	for _, e := range t.late {
		err := c.makeScratchDirs(filepath.Dir(e.Path))
		if e.Target != "" {
			err = errors.Join(err, os.Symlink(e.Target, e.Path))
		} else if err = errors.Join(err, host.show(e.Path)); err == nil {
			if info, _ := os.Stat(e.Path); info != nil && info.IsDir() {
				err = shield(e.Path)
			}
		}
		if err != nil {
			return err
		}
	}
	if c.Alias == "" {
		return nil
	}
	if err := c.makeScratchDirs(c.Alias); err != nil {
		return err
	}
	return mount(sandbox.WorkspaceDir, c.Alias, "", unix.MS_BIND|unix.MS_REC, "")
}

// mountHome covers /tmp and the home folder with those of the Home, and brings over what was mounted
// in them. It comes last, since another sandbox can change any path there at any moment.
func (c *cell) mountHome(host trees) error {
	if c.Spec.Home == "" {
		return nil
	}
	var err error
	inner := trees{}
	defer inner.close()
	for _, e := range c.InHome {
		if e.Target == "" {
			err = errors.Join(err, inner.take(e.Path, 0, 0))
		}
	}
	for place := range view.HomeFolders(c.Spec.Home) {
		err = errors.Join(err, host.attach(place, place))
	}
	for path := range inner {
		err = errors.Join(err, inner.attachResolved(path, path))
	}
	return err
}

// makeScratchDirs makes the missing folders of a path on the tmpfs, as the command's own.
func (c *cell) makeScratchDirs(dir string) error {
	if !view.InScratch(dir) || unix.Access(dir, unix.F_OK) == nil {
		return nil
	}
	return errors.Join(c.makeScratchDirs(filepath.Dir(dir)), os.Mkdir(dir, 0o755), os.Chown(dir, c.id.outerUID, c.id.outerGID))
}

// maskHidden covers each hidden path wherever it would show.
func (c *cell) maskHidden(t template) error {
	for path, isDir := range c.Masks(t.shown) {
		if err := mask(path, isDir); err != nil {
			return err
		}
	}
	return nil
}
