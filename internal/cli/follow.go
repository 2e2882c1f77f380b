package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/yamlfile"
	"github.com/sluice/sluice/wire"
)

// Exit statuses for jobs that have no exit code of their own to pass on.
const (
	exitTimedOut = 124
	exitOther    = 125
	exitRefused  = 126
)

func exitStatus(result wire.Result) error {
	switch result.Status {
	case wire.StatusCompleted:
		if result.ExitCode == nil {
			return nil
		}
		return exitCode(*result.ExitCode)
	case wire.StatusRunning: // in the background
		return nil
	case wire.StatusTimedOut:
		return exitCode(exitTimedOut)
	case wire.StatusInvalid, wire.StatusDenied, wire.StatusRejected, wire.StatusExpired, wire.StatusAwaitingApproval:
		return exitCode(exitRefused)
	}
	return exitCode(exitOther)
}

// follower submits a job and shows it to its end.
type follower struct {
	noWait, approveHere bool
	// background keeps stdout for the job's id.
	background bool
	// asOperator follows the job without the agent's credentials.
	asOperator bool
	// afterwards, if set, is the command's own last step for a job that has completed.
	afterwards func(*client.Client, wire.Result) error
}

func (f *follower) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return as soon as the job awaits approval")
	cmd.Flags().BoolVar(&f.approveHere, "approve-here", false, "as an operator, be asked here if the job needs approval")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "approve-here")
}

func (f *follower) follow(cmd *cobra.Command, g *globals, submit func(context.Context, *client.Client) (*client.Job, error)) error {
	ctx := cmd.Context()
	connect := g.agentClient
	if f.asOperator {
		connect = func(ctx context.Context) (*client.Client, error) { return g.jobClient(ctx, g.agent) }
	}
	c, err := connect(ctx)
	if err != nil {
		return err
	}
	job, err := submit(ctx, c)
	if err != nil {
		return err
	}
	defer cancelOnSignal(cmd, c, job.ID())()
	streams := map[wire.Stream]io.Writer{wire.Stdout: cmd.OutOrStdout(), wire.Stderr: cmd.ErrOrStderr()}
	if f.background {
		streams[wire.Stdout] = cmd.ErrOrStderr()
	}
	var lost, shown bool
	for frame, err := range job.Frames(ctx) {
		switch {
		case err != nil:
			return err
		case frame.Result != nil:
			if lost && !shown && !g.json { // the frames have aged out, but the result has the text
				fmt.Fprint(streams[wire.Stdout], frame.Result.Stdout)
				fmt.Fprint(streams[wire.Stderr], frame.Result.Stderr)
			}
			if lost && (shown || frame.Result.Truncated) && !g.json {
				warn(cmd, "some of the output is no longer stored")
			}
			if f.afterwards != nil && frame.Status == wire.StatusCompleted {
				if err := f.afterwards(c, *frame.Result); err != nil {
					return err
				}
			}
			return f.conclude(cmd, g, *frame.Result)
		case frame.Background:
			now, err := c.Get(ctx, job.ID())
			if err != nil {
				return err
			}
			if !g.json {
				fmt.Fprintln(cmd.OutOrStdout(), now.ID)
			}
			return f.conclude(cmd, g, now)
		case frame.Behind != "" && f.noWait:
			if ahead, err := c.Get(ctx, frame.Behind); err == nil && ahead.Status == wire.StatusAwaitingApproval {
				now, err := c.Get(ctx, job.ID())
				if err == nil {
					_ = f.conclude(cmd, g, now)
				}
				return cmp.Or[error](err, exitCode(exitRefused))
			}
		case frame.Status == wire.StatusAwaitingApproval:
			if stop, err := f.awaitApproval(cmd, g, c, job.ID(), frame); stop {
				return err
			}
		case g.json:
		case frame.Type == wire.FrameOutput:
			shown = true
			if _, err := streams[frame.Stream].Write(frame.Data()); err != nil {
				return err
			}
		case frame.Type == wire.FrameGap && frame.Through > 0:
			lost = true
		case frame.Type == wire.FrameGap:
			warn(cmd, "%s of %s is left out here", yamlfile.Size(frame.Bytes), frame.Stream)
		case frame.Message != "":
			warn(cmd, "%s", frame.Message)
		}
	}
	return nil
}

func (f *follower) awaitApproval(cmd *cobra.Command, g *globals, c *client.Client, id string, frame wire.Frame) (stop bool, err error) {
	now, err := c.Get(cmd.Context(), id)
	switch {
	case err != nil:
		return true, err
	case now.Seq != frame.Seq: // a replay of a wait that is over
		return false, nil
	case f.approveHere:
		err := g.askOperator(cmd, id)
		return err != nil, err
	case f.noWait && g.json:
		return true, f.conclude(cmd, g, now)
	}
	warn(cmd, "job %s awaits approval: %s\nan operator can decide with `sluice approvals %[1]s%[3]s`", id, frame.Message, agentFlag(g.agent))
	return f.noWait, exitStatus(now)
}

func (f *follower) conclude(cmd *cobra.Command, g *globals, result wire.Result) error {
	switch {
	case g.json:
		if err := g.printJSON(cmd, result); err != nil {
			return err
		}
	case result.Status != wire.StatusCompleted:
		warn(cmd, "%s (job %s): %s", result.Status, result.ID, result.Message)
	case result.Message != "":
		warn(cmd, "job %s: %s", result.ID, result.Message)
	}
	return exitStatus(result)
}

// cancelOnSignal makes the first interrupt cancel the job. A second ends this process as usual.
func cancelOnSignal(cmd *cobra.Command, c *client.Client, id string) (stop func()) {
	signals, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		select {
		case <-done:
		case <-signals:
			signal.Stop(signals)
			if _, err := c.Cancel(cmd.Context(), id); err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
				warn(cmd, "job %s was not cancelled: %v", id, err)
			}
		}
	}()
	return func() { close(done) }
}

// agentFlag is what a suggested command needs to mean this agent's job.
func agentFlag(agent string) string {
	if agent == keyring.DefaultAgent {
		return ""
	}
	return " --agent " + agent
}
