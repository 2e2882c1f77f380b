//go:build linux

package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/metrics"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/workspace"
)

const (
	// warmFor is how long a kind of sandbox that nobody asks for is kept ready.
	warmFor = 30 * time.Minute
	// maxWarmKinds bounds the kinds that are kept ready; the least recently used goes first.
	maxWarmKinds = 32
	// sessionWarm is enough for a session, whose commands run one at a time.
	sessionWarm = 2
)

// poolKey is everything that a sandbox is built from.
type poolKey struct {
	folder   *folder
	agent    string
	profile  string
	writable bool
	backend  sandbox.Backend
	// cache, if set, takes the place of the agent's cache. Such a sandbox is never built ahead.
	cache string
	// home is the folder of a session, whose loopback the sandbox has unless it is apart.
	home  string
	apart bool
}

// box is a sandbox with the host folders that belong to it.
type box struct {
	sandbox.Sandbox
	layer       *workspace.Layer
	cache, home string
}

func (b *box) destroy() {
	_ = b.Close() // the backend sweeps what a failure leaves
	if b.layer != nil {
		b.layer.Discard()
	}
}

type shelf struct {
	ready    []*box
	building int
	// target grows to the configured size as jobs find the shelf empty.
	target int
	used   time.Time
}

// pool keeps sandboxes of recently used kinds built ahead of time. Each serves one command.
type pool struct {
	worker *Worker

	mu      sync.Mutex
	shelves map[poolKey]*shelf
	closed  bool
	chores  sync.WaitGroup
}

func newPool(w *Worker) *pool { return &pool{worker: w, shelves: map[poolKey]*shelf{}} }

func (p *pool) build(ctx context.Context, key poolKey, edits ...func(*sandbox.Spec)) (_ *box, err error) {
	if !key.folder.acquire() {
		return nil, errors.New("the workspace has been closed")
	}
	defer key.folder.release()
	defer func() { p.worker.countFailure(ctx, metrics.Build, err) }()
	profile, _ := p.worker.Config.Profile(key.profile)
	spec := sandbox.Spec{Profile: profile.Sandbox(), Workspace: key.folder.Dir(), Home: key.home}
	if key.home != "" && !key.apart {
		spec.Loopback = filepath.Base(key.home)
	}
	b := &box{home: key.home}
	if key.folder.name != "" {
		if b.cache, err = p.worker.caches.folder(key.folder.Dir(), key.agent); err != nil {
			return nil, err
		}
		b.cache = cmp.Or(key.cache, b.cache)
		spec.AtOwnPath, spec.Cache = true, b.cache
	}
	if key.writable {
		if b.layer, err = key.folder.NewLayer(); err != nil {
			return nil, err
		}
		spec.Upper, spec.Work = b.layer.Upper, b.layer.Work
	}
	for _, edit := range edits {
		edit(&spec)
	}
	if b.Sandbox, err = key.backend.Prepare(ctx, spec); err != nil {
		if b.layer != nil {
			b.layer.Discard()
		}
		return nil, fmt.Errorf("build a sandbox: %w", err)
	}
	return b, nil
}

// take returns an unused sandbox, building one if none is ready.
func (p *pool) take(ctx context.Context, key poolKey) (*box, error) {
	for b := p.pop(key); b != nil; b = p.pop(key) {
		if b.Usable() {
			return b, nil
		}
		b.destroy()
	}
	return p.build(ctx, key)
}

func (p *pool) pop(key poolKey) *box {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shelfLocked(key)
	if len(s.ready) == 0 {
		if s.target = min(s.target+1, p.worker.Config.Worker.Warm); key.home != "" {
			s.target = min(s.target, sessionWarm)
		}
		return nil
	}
	b := s.ready[0]
	s.ready = s.ready[1:]
	return b
}

func (p *pool) shelfLocked(key poolKey) *shelf {
	if p.shelves[key] == nil {
		if len(p.shelves) >= maxWarmKinds {
			var oldest poolKey
			for other, s := range p.shelves {
				if p.shelves[oldest] == nil || s.used.Before(p.shelves[oldest].used) {
					oldest = other
				}
			}
			p.clearLocked(oldest)
		}
		p.shelves[key] = &shelf{target: min(1, p.worker.Config.Worker.Warm)}
	}
	p.shelves[key].used = time.Now()
	return p.shelves[key]
}

func (p *pool) clearLocked(key poolKey) {
	for _, b := range p.shelves[key].ready {
		p.chores.Go(b.destroy)
	}
	delete(p.shelves, key)
}

// replace refills the shelf that a used sandbox came from, and destroys that one.
func (p *pool) replace(key poolKey, used *box) {
	p.refill(key)
	used.destroy()
}

func (p *pool) refill(key poolKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shelves[key]
	for s != nil && !p.closed && len(s.ready)+s.building < s.target {
		s.building++
		p.chores.Go(func() {
			b, err := p.build(p.worker.ctx, key) // a lasting failure is reported by the job that meets it
			p.mu.Lock()
			defer p.mu.Unlock()
			s.building--
			if err == nil && p.shelves[key] == s {
				s.ready = append(s.ready, b)
			} else if err == nil {
				p.chores.Go(b.destroy)
			}
		})
	}
}

// Warm builds an agent's usual sandboxes for a workspace before its first job.
func (w *Worker) Warm(agent, workspace string) {
	for _, folder := range w.folders.list() {
		if folder.name != workspace {
			continue
		}
		for tier := range w.Backends {
			key := w.poolKey(folder, agent, config.DefaultProfile, tier)
			w.pool.mu.Lock()
			w.pool.shelfLocked(key)
			w.pool.mu.Unlock()
			w.pool.refill(key)
		}
	}
}

// shed destroys the ready sandboxes of the kinds that unwanted picks.
func (p *pool) shed(unwanted func(key poolKey, idle time.Duration) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, s := range p.shelves {
		if unwanted(key, time.Since(s.used)) {
			p.clearLocked(key)
		}
	}
}

func (p *pool) close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.shed(func(poolKey, time.Duration) bool { return true })
	p.chores.Wait()
}
