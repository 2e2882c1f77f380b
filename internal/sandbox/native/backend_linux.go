package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/idmap"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/native/cgroup"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// zygoteStartTimeout ends the wait for a program that does not call [Init].
const zygoteStartTimeout = 30 * time.Second

// Options configures a [Backend].
type Options struct {
	// Hidden and Environ are as for [view.NewHost].
	Hidden, Environ []string
	Log             *slog.Logger
}

// Backend builds native sandboxes.
type Backend struct {
	config  config
	host    *view.Host
	cgroups *cgroup.Tree
	log     *slog.Logger

	mu     sync.Mutex // guards the rest
	zygote *zygoteProcess
	closed bool
}

// New starts a backend. Its error says how to fix a host that cannot isolate commands.
func New(opts Options) (*Backend, error) {
	return newBackend(opts, cgroup.Open(), confine.LandlockVersion())
}

func newBackend(opts Options, cgroups *cgroup.Tree, landlock int) (_ *Backend, err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, cgroups.Close())
		}
	}()
	b := &Backend{cgroups: cgroups, log: cmp.Or(opts.Log, slog.New(slog.DiscardHandler))}
	if b.host, err = view.NewHost(opts.Hidden, opts.Environ); err != nil {
		return nil, err
	}
	b.config = config{Entries: b.host.Tools.Entries, Cgroups: cgroups.Hierarchies, IDs: idmap.Available(), Landlock: landlock}
	if b.zygote, err = startZygote(b.config); err != nil {
		return nil, err
	}
	return b, nil
}

// Name returns "native".
func (b *Backend) Name() string { return "native" }

// Prepare returns once bash is waiting for its command.
func (b *Backend) Prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Sandbox, error) {
	s, err := b.prepare(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("prepare a sandbox for %s: %w", spec.Workspace, err)
	}
	return s, nil
}

func (b *Backend) prepare(ctx context.Context, spec sandbox.Spec) (sandbox.Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req, stamps, err := b.host.Plan(spec, b.config.IDs > 0)
	if err != nil {
		return nil, err
	}
	return mirror.Prepare(&req, b.config.Landlock > 0, func() (sandbox.Sandbox, error) { return b.build(ctx, req, stamps) })
}

func (b *Backend) build(ctx context.Context, req view.Plan, stamps view.Stamps) (sandbox.Sandbox, error) {
	for attempt := 1; ; attempt++ {
		z, err := b.liveZygote()
		if err != nil {
			return nil, err
		}
		s := &box{backend: b, Plan: req, stamps: stamps}
		// A zygote that was killed a moment ago shows only when it fails to answer.
		if err = s.connect(ctx, z); err == nil {
			return s, nil
		} else if !errors.Is(err, errZygoteGone) || attempt == 2 || !z.endsSoon() {
			return nil, err
		}
	}
}

// liveZygote returns the zygote, after replacing one that has died.
func (b *Backend) liveZygote() (*zygoteProcess, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, sandbox.ErrClosed
	}
	select {
	case <-b.zygote.ended:
		b.log.Warn("the sandbox zygote ended; starting another", "cause", b.zygote.cause)
		z, err := startZygote(b.config)
		if err != nil {
			return nil, err
		}
		b.zygote.stop()
		b.zygote = z
	default:
	}
	return b.zygote, nil
}

// Close ends every sandbox. Each must still be closed to release its descriptors.
func (b *Backend) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	b.zygote.stop()
	return b.cgroups.Close()
}

// zygoteProcess is the worker's handle on a zygote.
type zygoteProcess struct {
	process *os.Process
	socket  *os.File
	// ended is closed, after cause is set, when the zygote and all its sandboxes are gone.
	ended chan struct{}
	cause error
}

func startZygote(cfg config) (*zygoteProcess, error) {
	ours, theirs, err := fdio.SocketPair()
	if err != nil {
		return nil, err
	}
	z := &zygoteProcess{socket: fdio.Pollable(ours, "zygote"), ended: make(chan struct{})}
	inherited := os.NewFile(uintptr(theirs), "worker")
	attr := asNamespaceRoot()
	if cfg.IDs > 0 {
		attr = &syscall.SysProcAttr{Credential: &syscall.Credential{}} // drops root's supplementary groups
	}
	attr.Setsid = true
	attr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWNS
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{zygoteName}, Env: []string{}, Dir: "/",
		Stderr: os.Stderr, ExtraFiles: []*os.File{inherited}, SysProcAttr: attr,
	}
	err = cmd.Start()
	inherited.Close()
	if err != nil {
		z.socket.Close()
		return nil, fmt.Errorf("%w: %w: %s", errNoNamespaces, err, fixNamespaces())
	}
	z.process = cmd.Process
	go func() {
		z.cause = cmd.Wait()
		close(z.ended)
	}()

	var answer reply
	if err = errors.Join(z.socket.SetReadDeadline(time.Now().Add(zygoteStartTimeout)), sendWaiting(z.socket, cfg)); err == nil {
		_, err = receive(z.socket, &answer)
	}
	if err != nil {
		err = fmt.Errorf("the sandbox zygote did not answer (main must call native.Init first): %w", err)
	} else {
		err = answer.err()
	}
	if err != nil {
		z.stop()
		return nil, err
	}
	return z, nil
}

// asNamespaceRoot starts a process as root of a user namespace that has only the caller's ids.
func asNamespaceRoot() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
}

func (z *zygoteProcess) endsSoon() bool {
	select {
	case <-z.ended:
		return true
	case <-time.After(time.Second):
		return false
	}
}

func (z *zygoteProcess) stop() {
	_ = z.process.Kill() // fails only if it has ended
	<-z.ended
	z.socket.Close()
}
