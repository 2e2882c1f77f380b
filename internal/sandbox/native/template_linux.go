package native

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// templateLife bounds how long new sandboxes show a toolchain that the host has replaced.
const templateLife = 5 * time.Second

// template is a mount namespace with the read-only root, which each sandbox copies.
type template struct {
	namespace int
	// shown is all that is shown of the host. late is the part that each sandbox attaches
	// itself, since it lies on the sandbox's tmpfs.
	shown, late []pathset.Entry
}

type templateKey struct {
	uid, gid               int
	alias, readOnly, image string
}

type templates struct {
	mu    sync.Mutex
	byKey map[templateKey]template
}

// template returns the template for req. The caller closes its namespace.
func (z *zygote) template(req view.Plan, id identity) (t template, err error) {
	key := templateKey{uid: id.uid, gid: id.gid, alias: req.Alias, readOnly: strings.Join(req.Spec.Profile.ReadOnly, "\x00")}
	if image := req.Spec.Profile.Image; image != nil {
		key.image = image.Dir
	}
	cache := &z.templates
	cache.mu.Lock()
	defer cache.mu.Unlock()
	t, ok := cache.byKey[key]
	if !ok {
		done := make(chan struct{})
		onOwnThread(func() {
			defer close(done)
			t, err = z.buildTemplate(req)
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

// buildTemplate moves the calling thread into a new root.
func (z *zygote) buildTemplate(req view.Plan) (t template, err error) {
	if t.shown, err = req.Entries(z.Entries); err != nil {
		return t, err
	}
	if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS); err != nil {
		return t, os.NewSyscallError("unshare", err)
	}
	host := trees{}
	defer host.close()
	links := map[string]string{
		"/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2",
		"/dev/ptmx": "pts/ptmx",
	}

	for _, e := range t.shown {
		switch {
		case view.InScratch(e.Path):
			t.late = append(t.late, e)
		case e.Target != "":
			links[e.Path] = e.Target
		default:
			err = errors.Join(err, host.takeFrom(e.Path, e.OnHost(), readOnly, 0))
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
	for _, dir := range []string{sandbox.WorkspaceDir, sandbox.TmpDir, sandbox.HomeDir, view.ShmDir, "/dev/pts", view.EmptyDir} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	if req.Alias != "" && !view.InScratch(req.Alias) {
		err = errors.Join(err, os.MkdirAll(req.Alias, 0o755))
	}
	for path, target := range links {
		err = errors.Join(err, symlink(target, path))
	}
	for path, content := range req.Files() {
		err = errors.Join(err, generate(path, content))
	}
	if err != nil {
		return t, err
	}
	if err := sealRoot(); err != nil {
		return t, err
	}
	t.namespace, err = fdio.Open(z.proc, "thread-self/ns/mnt", unix.O_RDONLY)
	return t, err
}

// sealRoot makes the thread's root read-only. A process that another thread has forked meanwhile holds
// the files that were being written, until it closes its descriptors.
func sealRoot() error {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: readOnly})
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fdio.PathError("make read-only", "/", err)
		}
	}
}

// enterEmptyRoot replaces the thread's root by a tmpfs and detaches the host's.
func enterEmptyRoot() error {
	if err := mount("tmpfs", "/proc", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if err := unix.Chdir("/proc"); err != nil {
		return fdio.PathError("chdir", "/proc", err)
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
