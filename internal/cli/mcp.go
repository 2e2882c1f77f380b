package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/stack"
	"github.com/sluice/sluice/wire"
)

const (
	// mcpCloseTimeout is short, since a client kills a server that is slow to exit.
	mcpCloseTimeout = 5 * time.Second
	reconnectWait   = 5 * time.Second
)

func newMCPCommand(g *globals) *cobra.Command {
	var place wire.Intent
	cmd := &cobra.Command{
		Use:   "mcp [DIR]",
		Short: "Serve the agent's tools over MCP on stdin and stdout",
		Long: `Serve the agent's tools over MCP on standard input and output, through the stack that is up or else one
started on demand. Calls act in DIR, by default the current folder, and share a session that is closed at exit.`,
		Example: "  claude mcp add sluice -- sluice mcp\n  sluice mcp --agent coder ~/shop",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if !g.local() || place.Workspace != "" {
					return errors.New("a folder can be given only for the stack on this machine, and not with --workspace")
				}
				if err := os.Chdir(args[0]); err != nil {
					return err
				}
			}
			if err := g.placeHere(cmd, &place); err != nil {
				return err
			}
			return g.serveMCP(cmd, wire.OpenRequest{Session: gateway.NewMCPSession(), Workspace: place.Workspace, WorkingDir: place.WorkingDir})
		},
	}
	cmd.Flags().StringVar(&place.Workspace, "workspace", "", "act in this workspace, not in a folder")
	return cmd
}

func (g *globals) serveMCP(cmd *cobra.Command, session wire.OpenRequest) error {
	c, err := g.agentClient(cmd.Context())
	if err != nil {
		return err
	}
	if _, err := c.OpenSession(cmd.Context(), session); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(cmd.Context(), mcpCloseTimeout)
		defer cancel()
		if _, err := c.CloseSession(ctx, session.Session); err != nil {
			warn(cmd, "session %s was not closed: %v", session.Session, err)
		}
	}()
	// A client that has died must not keep the session from being closed.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, _ := service.Signals()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	origin := gateway.Origin{Client: c, Session: session.Session, Workspace: session.Workspace, Options: traceParent()}
	var reaching sync.Mutex
	return gateway.ServeMCP(ctx, func(ctx context.Context) (gateway.Origin, error) {
		reaching.Lock()
		defer reaching.Unlock()
		return origin, g.regain(ctx)
	})
}

// regain starts a stack on demand if the one that this command was using has gone.
func (g *globals) regain(ctx context.Context) error {
	conn := g.link.agent
	if g.local() && conn.IsReconnecting() {
		if _, err := stack.Reach(ctx, g.config); err != nil {
			return err
		}
	}
	for deadline := time.Now().Add(reconnectWait); conn.IsReconnecting() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if !conn.IsConnected() {
		return errors.New("the connection to Sluice is lost, or the agent has been revoked; nothing ran")
	}
	return nil
}
