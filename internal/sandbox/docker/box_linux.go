package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// box is the worker's side of one container.
type box struct {
	backend *Backend
	view.Plan
	stamps view.Stamps
	// name is the container's, and dir the sandbox's folder on the worker.
	name, dir string

	// building is held while the fields below it are set.
	building sync.Mutex
	volumes  []string
	streams  *attachment
	link     *link

	used atomic.Bool
	// running is set for as long as a process of the command may live.
	running atomic.Bool
	close   func() error
}

func newName() string { return "sluice-" + strings.ToLower(rand.Text()) }

func (b *Backend) newBox(ctx context.Context, spec sandbox.Spec) (s *box, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s = &box{backend: b, name: newName()}
	s.dir, s.close = b.home.path(boxesDir, s.name), sync.OnceValue(s.destroy)
	if s.Plan, s.stamps, err = b.host.Plan(spec, b.anyOwner); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ctx.Err() != nil {
		return nil, sandbox.ErrClosed
	} else if b.down != nil {
		return nil, b.down
	}
	s.building.Lock()
	b.boxes[s.name] = s
	return s, nil
}

// start follows newBox, which leaves building held.
func (s *box) start(caller context.Context) error {
	b := s.backend
	// The daemon would finish a call that was given up, and so leave a container that nobody removes.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), callTimeout)
	defer cancel()
	if err := os.Mkdir(s.dir, 0o700); err != nil {
		return err
	}
	listener, stopListening, err := listenIn(s.dir)
	if err != nil {
		return err
	}
	defer stopListening()
	from, staged, err := s.sources()
	if err != nil {
		return err
	}
	l, err := s.layOut(from)
	if err != nil {
		return err
	}
	s.volumes = l.volumes
	undisturbed := s.WatchHome(s.stamps)
	if s.streams, err = b.launch(ctx, l, s.jobContainer(l)); err != nil {
		if staged && strings.Contains(err.Error(), "no such file") {
			return fmt.Errorf("%w: %s", err, fixRootOwned)
		}
		return err
	}
	if err := errors.Join(l.checkSources(), undisturbed(), unstage(s.dir)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, s.streams.close)()
	if s.link, err = connect(s.streams, listener); err == nil {
		defer context.AfterFunc(ctx, s.link.close)()
		_, err = s.link.call(supervisor.Order{Setup: &supervisor.Setup{
			Plan: s.Plan, Path: b.host.SearchPath(s.Plan), Umask: b.home.umask,
			Scratch: slices.AppendSeq(s.ScratchDirs(), maps.Keys(l.scratch())), Links: l.links, Binds: l.binds,
			Held: b.daemon.held, Rootless: b.daemon.rootless,
		}})
	}
	if errors.Is(err, errLinkLost) {
		return fmt.Errorf("the container ended as it started (%w): %s", err, s.streams.complaint())
	}
	return errors.Join(err, caller.Err())
}

// sources returns the folders that the daemon is to mount for those of the spec.
func (s *box) sources() (from sandbox.Spec, staged bool, err error) {
	from = s.Spec
	switch b := s.backend; {
	case b.anyOwner:
		if from.Cache != "" {
			err = os.Chown(from.Cache, s.UID, s.GID)
		}
		if staged = s.UID == 0 || s.GID == 0; staged && err == nil {
			from, err = s.stage()
		}
	case s.Writes() && !b.daemon.rootless:
		// The caller could not remove what root leaves there.
		from.Work = filepath.Join(s.dir, "work")
		err = os.Mkdir(from.Work, 0o700)
	}
	return from, staged, err
}

func (s *box) Usable() bool { return !s.used.Load() && !s.link.session.IsClosed() && s.stamps.Hold() }

// Close returns when the container and its mounts are gone.
func (s *box) Close() error { return s.close() }

func (s *box) destroy() error {
	s.building.Lock()
	defer s.building.Unlock()
	s.used.Store(true)
	b, letGo := s.backend, time.Now()
	if s.link != nil {
		s.link.close()
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if s.streams != nil {
		s.streams.awaitEnd()
		s.streams.close()
	}
	err := b.removeContainer(ctx, s.name)
	if err != nil && s.running.Load() && s.link.relayed() {
		// The caller may use the overlay's folders again.
		time.Sleep(time.Until(letGo.Add(supervisor.Lease)))
	}
	for _, name := range s.volumes {
		err = errors.Join(err, b.removeVolume(ctx, name))
	}
	trashed, discardErr := b.home.discard(s.name)

	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.boxes, s.name)
	if trashed {
		if b.spent++; b.spent%tidyAfter == 0 && b.ctx.Err() == nil {
			b.tasks.Go(func() {
				if err := b.tidy(context.Background()); err != nil {
					b.log.Warn("the folders of old containers were not removed", "error", err)
				}
			})
		}
	}
	return errors.Join(err, discardErr)
}
