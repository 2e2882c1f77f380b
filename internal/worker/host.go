//go:build linux

package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/carry"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/pathtree"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/host"
	"github.com/sluice/sluice/internal/shell"
)

var errHostTimeout = errors.New("the job's time is up")

// hostRun stands in for a sandbox in the host tier. It runs the commands that rules have named on
// the host, and the rest of the command line in read-only sandboxes.
type hostRun struct {
	job     *job
	key     poolKey
	profile config.Profile
	// start is how each part that runs in a sandbox begins.
	start carry.Start

	// written counts the output of the programs on the host, and redactions the secrets kept from filters.
	written    int64
	redactions int
}

func (*hostRun) Usable() bool { return true }
func (*hostRun) Close() error { return nil }

func (r *hostRun) complete() {
	r.job.outcome.Backend = "host"
	r.job.outcome.Redactions += r.redactions
}

// Run takes the pipelines in turn, as a shell would. It finds all programs, and the working
// directory, before it starts any.
func (r *hostRun) Run(ctx context.Context, cmd sandbox.Command) (exit sandbox.Exit, err error) {
	pipelines, err := shell.Pipelines(cmd.Script)
	grants := r.job.Event.HostGrants
	if err != nil || len(pipelines) != len(grants) {
		return exit, errors.New("the dispatcher and the worker read the command differently; run the same version of both")
	}
	programs, sandboxed := make([]host.Command, len(pipelines)), false
	for i, grant := range grants {
		sandboxed = sandboxed || grant.Rule == "" || pipelines[i].Filter != ""
		if grant.Rule != "" {
			if programs[i], err = r.resolve(pipelines[i].Argv, grant); err != nil {
				return exit, err
			}
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, cmd.Timeout, errHostTimeout)
	defer cancel()
	if sandboxed && (cmd.Dir != sandbox.WorkspaceDir || r.start.Dir != "") {
		probe := cmd
		probe.Script, probe.Stdin = ":", nil
		if exit, err = r.inSandbox(ctx, probe); err != nil || exit.Code != 0 {
			return exit, err
		}
	}
	for i, pipeline := range pipelines {
		if pipeline.After == "&&" && exit.Code != 0 || pipeline.After == "||" && exit.Code == 0 {
			continue
		}
		part := cmd
		part.Script = fmt.Sprintf("(exit %d); %s", exit.Code, cmd.Script[pipeline.Start:pipeline.End]) // for $?
		if grants[i].Rule != "" {
			part.Script = pipeline.Filter
			exit.Code, part.Stdin, err = r.onHost(ctx, programs[i], pipeline, cmd)
		}
		if err == nil && ctx.Err() == nil && part.Script != "" {
			exit, err = r.inSandbox(ctx, part)
		}
		if err != nil || ctx.Err() != nil || exit.TimedOut || exit.Exceeded != "" {
			break
		}
	}
	exit.TimedOut = exit.TimedOut || errors.Is(context.Cause(ctx), errHostTimeout)
	return exit, err
}

// resolve checks a command against the worker's own config, which no rule can widen.
func (r *hostRun) resolve(argv []string, grant host.Grant) (cmd host.Command, err error) {
	w := r.job.worker
	if len(argv) == 0 {
		return cmd, errors.New("the command for the host is not in plain words")
	}
	if grant.Privileged {
		i := slices.IndexFunc(w.Config.Host.Actions, func(a config.Action) bool { return a.Command == strings.Join(argv, " ") })
		if i < 0 || r.job.Event.Approver == "" {
			return cmd, errors.New("a privileged action needs an entry under host.actions and an approval")
		}
		argv = w.Config.Host.Actions[i].Run
	}
	cmd = host.Command{Argv: argv, Grant: grant}
	if cmd.Binary, err = w.outside.machine.Find(argv[0], grant.Privileged); err != nil {
		return cmd, err
	}
	for _, folder := range w.folders.list() {
		if pathtree.Within(folder.Dir(), cmd.Binary.Path) {
			return cmd, fmt.Errorf("%s lies in a workspace, where jobs can change it, so it does not run on the host", cmd.Binary.Path)
		}
	}
	return cmd, nil
}

// onHost returns the program's exit code and, if the pipeline has a filter, the redacted input for it.
func (r *hostRun) onHost(ctx context.Context, program host.Command, pipeline shell.Pipeline, job sandbox.Command) (int, io.Reader, error) {
	if ctx.Err() != nil {
		return 0, nil, context.Cause(ctx)
	}
	err := r.job.report.record(func(e *ledger.Event) { e.Binaries = append(slices.Clip(e.Binaries), program.Binary) })
	if err != nil {
		return 0, nil, err
	}
	out := newHostOutput(r, job, pipeline.Filter != "")
	sinks := [...]io.Writer{shell.ToOutput: &out.stdout, shell.ToErrors: &out.stderr, shell.ToNothing: io.Discard}
	program.Stdout, program.Stderr = sinks[pipeline.Stdout], sinks[pipeline.Stderr]
	code, err := r.job.worker.outside.machine.Run(ctx, program)
	return code, bytes.NewReader(out.close()), err
}

func (r *hostRun) inSandbox(ctx context.Context, cmd sandbox.Command) (sandbox.Exit, error) {
	j := r.job
	b, err := j.pooledBox(r.key)
	if err != nil {
		return sandbox.Exit{}, err
	}
	defer j.worker.caches.use(b.cache, r.profile.Cache)()
	defer j.watchWrites(ctx, b, r.profile)()
	deadline, _ := ctx.Deadline()
	cmd.Script, cmd.Timeout = r.start.Wrap(cmd.Script), max(time.Until(deadline), time.Millisecond)
	return b.Run(ctx, cmd)
}
