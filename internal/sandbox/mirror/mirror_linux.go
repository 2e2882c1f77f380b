// Package mirror shows a workspace live, with mount points that it lacks and without its hidden files.
//
// An overlay neither shows nor announces changes below it, and a plain mount can have nothing added or
// taken away. So a sandbox mounts [Dir], a copy of only those folders that must differ, on which the
// real subfolders are mounted in turn. The copy is kept in step from inotify. A subfolder that comes
// later, or replaces another, is copied whole: nothing can be mounted in a running container, but
// removing a mount point from outside does unmount it.
package mirror

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// The names in [sandbox.Spec.Work].
const (
	treeName  = "tree"
	bindsName = "binds"
	draftName = "draft"
)

// Dir returns the host folder to mount as the workspace.
func Dir(spec sandbox.Spec) string { return filepath.Join(spec.Work, treeName) }

// Bind is a file or folder of the workspace, to be mounted on the same relative path of the mirror.
type Bind struct {
	Path          string
	Device, Inode uint64
}

// Binds returns those of the mirror that was made for spec.
func Binds(spec sandbox.Spec) (binds []Bind, err error) {
	file, err := os.Open(filepath.Join(spec.Work, bindsName))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return binds, gob.NewDecoder(file).Decode(&binds)
}

// Check fails if something else was mounted for b, in the caller's sandbox.
func (b Bind) Check() error {
	var st unix.Stat_t
	if err := unix.Lstat(filepath.Join(sandbox.WorkspaceDir, b.Path), &st); err != nil || uint64(st.Dev) != b.Device || st.Ino != b.Inode { //nolint:unconvert // 32 bits on some machines
		return fmt.Errorf("%s was replaced while the sandbox was built; try again", b.Path)
	}
	return nil
}

// Prepare calls build, for a Live plan after making its mirror. guarded says that Landlock keeps the
// command from the FIFOs and sockets of a read-only mount. Where it cannot, everything is copied.
func Prepare(plan *view.Plan, guarded bool, build func() (sandbox.Sandbox, error)) (sandbox.Sandbox, error) {
	if !plan.Spec.Live {
		return build()
	}
	// What Landlock allows in /tmp holds for all that is mounted below it.
	t, err := plant(plan, guarded && !view.InScratch(plan.Alias))
	if err != nil {
		return nil, fmt.Errorf("mirror it: %w", err)
	}
	inner, err := build()
	if err != nil {
		t.close()
		return nil, err
	}
	s := &live{Sandbox: inner, tree: t}
	s.broken, s.fail = context.WithCancelCause(context.Background())
	s.following.Go(func() {
		defer unix.Close(t.source)
		if err := t.follow(); !errors.Is(err, os.ErrClosed) {
			s.fail(fmt.Errorf("the command's view of the workspace could not be kept up to date: %w", err))
		}
	})
	return s, nil
}

func saveBinds(spec sandbox.Spec, binds []Bind) error {
	file, err := os.Create(filepath.Join(spec.Work, bindsName))
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(file).Encode(binds), file.Close())
}

// plant makes the first copy.
func plant(plan *view.Plan, mayBind bool) (*tree, error) {
	spec := plan.Spec
	// Only the worker may reach the copies, whoever owns them.
	if err := errors.Join(os.Chmod(spec.Work, 0o700), os.Mkdir(Dir(spec), 0o700)); err != nil {
		return nil, err
	}
	t := newTree(plan)
	var err error
	if t.source, err = fdio.OpenResolved(spec.Workspace); err != nil {
		return nil, err
	}
	if t.watcher, err = newWatcher(); err != nil {
		unix.Close(t.source)
		return nil, err
	}
	t.mayBind = mayBind
	err = t.sync(t.top)
	t.mayBind = false
	if err = errors.Join(err, saveBinds(spec, t.binds)); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// live is a sandbox whose mirror is kept in step.
type live struct {
	sandbox.Sandbox
	tree      *tree
	following sync.WaitGroup
	broken    context.Context
	fail      context.CancelCauseFunc
}

// Run ends a command that would otherwise go on with old files.
func (s *live) Run(ctx context.Context, cmd sandbox.Command) (sandbox.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.broken, cancel)()
	exit, err := s.Sandbox.Run(ctx, cmd)
	return exit, errors.Join(err, context.Cause(s.broken))
}

func (s *live) Usable() bool { return s.broken.Err() == nil && s.Sandbox.Usable() }

func (s *live) Close() error {
	s.tree.watcher.events.Close()
	s.following.Wait()
	return s.Sandbox.Close()
}
