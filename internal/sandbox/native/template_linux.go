package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/prelude"
)

const (
	// templateLife bounds how long new sandboxes show a toolchain that the host has replaced.
	templateLife = 5 * time.Second

	startupFile = guest.RunDir + "/startup"
	shmDir      = "/dev/shm"
)

// inScratch reports whether path lies on the tmpfs that each sandbox has for itself.
func inScratch(path string) bool {
	return pathset.Within(path, sandbox.TmpDir, sandbox.HomeDir, shmDir)
}

// template is a mount namespace with the read-only root, which each sandbox copies.
type template struct {
	namespace int
	// shown is all that is shown of the host. late is the part that each sandbox attaches
	// itself, since it lies on the sandbox's tmpfs.
	shown, late []pathset.Entry
}

type templateKey struct {
	uid, gid        int
	alias, readOnly string
}

type templates struct {
	mu    sync.Mutex
	byKey map[templateKey]template
}

// template returns the template for req. The caller closes its namespace.
func (z *zygote) template(req request, id identity) (t template, err error) {
	key := templateKey{id.uid, id.gid, req.Alias, strings.Join(req.Spec.Profile.ReadOnly, "\x00")}
	cache := &z.templates
	cache.mu.Lock()
	defer cache.mu.Unlock()
	t, ok := cache.byKey[key]
	if !ok {
		done := make(chan struct{})
		onOwnThread(func() {
			defer close(done)
			t, err = z.buildTemplate(req, id)
		})
		if <-done; err != nil {
			return t, err
		}
		if cache.byKey == nil {
			cache.byKey = map[templateKey]template{}
		}
		cache.byKey[key] = t
		time.AfterFunc(templateLife, func() { unix.Close(cache.forget(key).namespace) })
	}
	t.namespace, err = unix.FcntlInt(uintptr(t.namespace), unix.F_DUPFD_CLOEXEC, 0)
	return t, os.NewSyscallError("dup", err)
}

func (c *templates) forget(key templateKey) template {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.byKey, key)
	return c.byKey[key]
}

// coversOwnPlace reports whether mounting at path would hide a place that the sandbox makes.
func coversOwnPlace(path string) bool {
	return pathset.Within(path, "/proc", guest.CacheDir) || slices.ContainsFunc(
		[]string{sandbox.TmpDir, sandbox.HomeDir, shmDir, guest.RunDir},
		func(own string) bool { return pathset.Within(own, path) })
}

// entries returns what req shows of the host, beside the workspace.
func (z *zygote) entries(req request) ([]pathset.Entry, error) {
	collides := func(e pathset.Entry) bool {
		return coversOwnPlace(e.Path) || pathset.Within(e.Path, sandbox.WorkspaceDir)
	}
	// A toolchain that was uninstalled must not stop every job.
	entries := slices.DeleteFunc(slices.Clone(z.Entries), func(e pathset.Entry) bool {
		if e.Target == "" {
			fd, err := openResolved(e.Path)
			if err != nil {
				return true
			}
			unix.Close(fd)
		}
		return collides(e)
	})
	for _, path := range req.Spec.Profile.ReadOnly {
		traced, err := pathset.Trace(path)
		if err == nil && slices.ContainsFunc(traced, collides) {
			err = errors.New("it would cover a folder of the sandbox's own")
		}
		if err != nil {
			return nil, fmt.Errorf("profile %q cannot show %s: %w", req.Spec.Profile.Name, path, err)
		}
		entries = append(entries, traced...)
	}
	return pathset.Minimal(slices.DeleteFunc(entries, func(e pathset.Entry) bool {
		return req.Alias != "" && pathset.Within(e.Path, req.Alias)
	})), nil
}

// buildTemplate moves the calling thread into a new root.
func (z *zygote) buildTemplate(req request, id identity) (t template, err error) {
	if t.shown, err = z.entries(req); err != nil {
		return t, err
	}
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS); err != nil {
		return t, os.NewSyscallError("unshare", err)
	}
	host := trees{}
	defer host.close()
	links := map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		"/dev/ptmx": "pts/ptmx", "/var/tmp": sandbox.TmpDir,
	}
	for _, e := range t.shown {
		switch {
		case inScratch(e.Path):
			t.late = append(t.late, e)
		case e.Target != "":
			links[e.Path] = e.Target
		default:
			err = errors.Join(err, host.take(e.Path, readOnly, 0))
		}
	}
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		err = errors.Join(err, host.take("/dev/"+device, readOnly&^unix.MOUNT_ATTR_NODEV, 0))
	}
	// A user namespace may mount a procfs only where one is already in view. Init covers it.
	if err = errors.Join(err, host.take("/proc", writable, 0)); err != nil {
		return t, err
	}
	if err := enterEmptyRoot(); err != nil {
		return t, err
	}

	for path := range host {
		err = errors.Join(err, host.show(path))
	}
	for _, dir := range []string{sandbox.WorkspaceDir, sandbox.TmpDir, sandbox.HomeDir, shmDir, "/dev/pts", emptyDir} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	if req.Alias != "" && !inScratch(req.Alias) {
		err = errors.Join(err, os.MkdirAll(req.Alias, 0o755))
	}
	for path, target := range links {
		// Something that is shown under /var/tmp wins over the link.
		if _, missing := os.Lstat(path); missing != nil {
			err = errors.Join(err, symlink(target, path))
		}
	}
	for path, content := range guest.Files(id.uid, id.gid) {
		err = errors.Join(err, generate(path, content))
	}
	if err = errors.Join(err, generate(startupFile, prelude.Startup)); err != nil {
		return t, err
	}
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: readOnly}); err != nil {
		return t, pathError("make read-only", "/", err)
	}
	t.namespace, err = open(z.proc, "thread-self/ns/mnt", unix.O_RDONLY)
	return t, err
}

// enterEmptyRoot replaces the thread's root by a tmpfs and detaches the host's.
func enterEmptyRoot() error {
	if err := mount("tmpfs", "/proc", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if err := unix.Chdir("/proc"); err != nil {
		return pathError("chdir", "/proc", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("umount", unix.Unmount(".", unix.MNT_DETACH))
}

// generate writes a file under [guest.RunDir], and covers the host's file at path with it.
func generate(path, content string) error {
	own := filepath.Join(guest.RunDir, filepath.Base(path))
	if err := writeFile(own, content); err != nil {
		return err
	}
	if _, missing := os.Stat(path); missing != nil || own == path {
		return nil
	}
	t := trees{}
	defer t.close()
	if err := t.take(own, readOnly, 0); err != nil {
		return err
	}
	return t.attach(own, path)
}
