package docker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/moby/moby/client"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker/supervisor"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/warm"
)

// killGrace is how long the supervisor has to end a command, before the daemon is asked to.
const killGrace = 10 * time.Second

// Run hands the command to the supervisor.
func (s *box) Run(ctx context.Context, cmd sandbox.Command) (sandbox.Exit, error) {
	if s.used.Swap(true) {
		return sandbox.Exit{}, sandbox.ErrUsed
	}
	if ctx.Err() != nil {
		return sandbox.Exit{Code: warm.KilledCode}, nil
	}
	l := s.link
	if len(cmd.Portals) > 0 {
		stop, err := portal.Serve(cmd.Portals, l.listen)
		if err != nil {
			return sandbox.Exit{}, err
		}
		defer stop()
	}
	if cmd.Attach != nil {
		cmd.Attach(process{l})
	}
	started := time.Now()
	if cmd.Timeout > 0 {
		defer time.AfterFunc(cmd.Timeout+killGrace, l.close).Stop()
	}
	s.running.Store(true)
	l.send(supervisor.Order{Run: &supervisor.Run{Script: cmd.Script, Dir: cmd.Dir, Env: cmd.Env, HasStdin: cmd.Stdin != nil, Timeout: cmd.Timeout}})
	defer context.AfterFunc(ctx, func() {
		// The command shares its user and cgroup with the supervisor, and so can slow it or end it.
		time.AfterFunc(killGrace, l.close)
		l.send(supervisor.Order{Kill: true})
	})()
	broken := make(chan error, 1)
	if cmd.Stdin != nil {
		defer l.stdin.Reset() //nolint:errcheck // it only stops the feeding
		go func() {
			if err := warm.Feed(l.stdin, cmd.Stdin); err != nil {
				broken <- err
				l.send(supervisor.Order{Kill: true})
				return
			}
			l.stdin.Close()
		}()
	}
	var copying sync.WaitGroup
	copying.Go(func() { warm.Drain(l.stdout, cmd.Stdout, nil) })
	copying.Go(func() { warm.Drain(l.stderr, cmd.Stderr, nil) })
	exit, err := l.answer()
	copying.Wait()
	if !errors.Is(err, errLinkLost) {
		if s.running.Store(false); len(broken) > 0 {
			return sandbox.Exit{}, <-broken
		}
		return exit, err
	}

	exit = sandbox.Exit{Code: warm.KilledCode, TimedOut: cmd.Timeout > 0 && time.Since(started) >= cmd.Timeout}
	if s.outOfMemory() {
		exit.Exceeded = sandbox.LimitMemory
	}
	// The overlay's upper layer can be read only once nothing writes to it.
	if closeErr := s.Close(); closeErr != nil || !exit.TimedOut && exit.Exceeded == "" && ctx.Err() == nil {
		return sandbox.Exit{}, errors.Join(fmt.Errorf("the container was destroyed while its command ran: %w", err), closeErr)
	}
	return exit, nil
}

// outOfMemory reports whether that is why the supervisor has ended.
func (s *box) outOfMemory() bool {
	ctx, cancel := context.WithTimeout(context.Background(), killGrace)
	defer cancel()
	wait := s.backend.client.ContainerWait(ctx, s.name, client.ContainerWaitOptions{})
	select {
	case <-wait.Result:
	case <-wait.Error: //nolint:errcheck // the inspection below tells
	}
	found, err := s.backend.client.ContainerInspect(ctx, s.name, client.ContainerInspectOptions{})
	return err == nil && found.Container.State != nil && found.Container.State.OOMKilled
}
