package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/forward"
	"github.com/sluice/sluice/internal/ops"
)

func newForwardCommand(g *globals) *cobra.Command {
	var allowTLS bool
	cmd := &cobra.Command{
		Use:   "forward ID [[LOCAL:]PORT]",
		Short: "As an operator, reach a background job's port from this machine's loopback",
		Long: `Listen on localhost, and pass each connection through NATS to a background job, wherever its worker is.
PORT may be left out if the job has only one. LOCAL is the same by default; 0 picks a free one.
It ends with the job, or at an interrupt. What the job serves is not redacted, and is the agent's work.
The console's cookie is overwritten on its way to the job.`,
		Example: "  sluice forward web\n  sluice forward web 8080:5173",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			job := ops.Job{Agent: g.agent, ID: args[0]}
			open, err := g.call(ctx, ops.Ports, job)
			if err != nil {
				return err
			}
			local, port, err := choosePorts(strings.Join(args[1:], ""), open)
			if err != nil {
				return err
			}
			api, _ := g.operatorClient(ctx) // it has just been used
			c, err := g.jobClient(ctx, g.agent)
			if err != nil {
				return err
			}
			listeners, err := forward.Listen(local)
			if err != nil {
				return fmt.Errorf("%w; pick another with LOCAL:%d", err, port)
			}
			go func() {
				defer stop()
				if following, err := c.Attach(ctx, job.ID, math.MaxUint32); err == nil { // past all output, so only its result comes
					_, _ = following.Wait(ctx)
				}
			}()
			url := fmt.Sprint("http://localhost:", listeners[0].Addr().(*net.TCPAddr).Port)
			if err := g.report(cmd, map[string]any{"url": url, "port": port}, "ready: %s leads to port %d of job %s", url, port, job.ID); err != nil {
				return err
			}
			var mu sync.Mutex
			forward.Route{API: api, Job: job, Port: port, AllowTLS: allowTLS, Report: func(err error) {
				mu.Lock()
				defer mu.Unlock()
				if errors.Is(err, forward.ErrTLS) {
					err = fmt.Errorf("%w; see --allow-tls", err)
				}
				warn(cmd, "%v", err)
			}}.Serve(ctx, listeners)
			return nil
		},
	}
	cmd.Flags().BoolVar(&allowTLS, "allow-tls", false, "pass TLS too; use it with no browser that is logged in to a console on this machine")
	return cmd
}

func choosePorts(text string, open []int) (local, port int, err error) {
	if text == "" {
		if len(open) != 1 {
			return 0, 0, fmt.Errorf("name a port: the job listens on %v", open)
		}
		return open[0], open[0], nil
	}
	first, second, both := strings.Cut(text, ":")
	if !both {
		second = first
	}
	from, badLocal := strconv.ParseUint(first, 10, 16)
	to, bad := strconv.ParseUint(second, 10, 16)
	if badLocal != nil || bad != nil || to == 0 {
		return 0, 0, fmt.Errorf("expected PORT or LOCAL:PORT, such as 8080:5173, found %q", text)
	}
	return int(from), int(to), nil
}
