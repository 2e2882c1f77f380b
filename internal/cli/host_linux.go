package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/docker"
	"github.com/sluice/sluice/internal/sandbox/native"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/stack"
	"github.com/sluice/sluice/internal/textsafe"
	"github.com/sluice/sluice/internal/workspace"
	"github.com/sluice/sluice/wire"
)

func initSandbox() { service.InitSandbox() }

func hostCommands(g *globals) []*cobra.Command {
	return []*cobra.Command{newUpCommand(g), newDoctorCommand(g), newPullCommand(g)}
}

func newUpCommand(g *globals) *cobra.Command {
	var o stack.Options
	var listen string
	var useDocker bool
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run NATS, a dispatcher and a worker in this process",
		Long:  "Run all of Sluice in this process, on loopback, with generated credentials. SIGTERM or Ctrl-C drains it.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			o.Config, g.config.Listen = g.config, cmp.Or(listen, g.config.Listen)
			if useDocker {
				g.config.Docker.Tiers = append(g.config.Docker.Tiers, wire.TierHigh)
			}
			if err := wire.CheckName("worker name", cmp.Or(o.Name, g.config.Worker.Name)); err != nil {
				return err
			}
			if o.Optional = o.Workspace == ""; !o.OnDemand {
				if o.Workspace, err = filepath.Abs(o.Workspace); err != nil {
					return err
				}
			}
			o.Ready = func(info stack.Info, home registry.Workspace) error {
				credentials := g.keyring().Path(keyring.Agents, keyring.DefaultAgent)
				ready := map[string]string{"status": "ready", "url": info.URL, "http": info.HTTP, "workspace": home.Path, "context": credentials}
				line := fmt.Sprintf("sluice is ready on %s; workspace: %s; agent credentials: %s", info.URL, cmp.Or(home.Path, "none"), credentials)
				if info.HTTP != "" {
					line += "; console: " + cmp.Or(g.config.HTTP.URL, info.HTTP) + " (log in with `sluice console`)"
					ready["curl"] = g.curlLine(info.HTTP)
					line += "\n" + ready["curl"]
				}
				return g.report(cmd, ready, "%s", line)
			}
			return stack.Up(o)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Name, "name", "", "the worker's name (default: the host's)")
	flags.StringVar(&o.Workspace, "workspace", "", "the default agent's `folder` (default: the current one)")
	flags.StringVar(&listen, "listen", "", "the `address` of NATS; port 0 picks a free one (default 127.0.0.1:0)")
	flags.StringVar(&o.HTTP, "http", "", "the `address` of the HTTP API, console, metrics and health checks, or off (default 127.0.0.1:0)")
	flags.BoolVar(&useDocker, "docker", false, "run the jobs of tier high in containers")
	flags.BoolVar(&o.OnDemand, stack.OnDemandFlag, false, "exit when idle")
	flags.Lookup(stack.OnDemandFlag).Hidden = true
	return cmd
}

type check struct {
	Name     string `json:"name"`
	OK       bool   `json:"ok"`
	Required bool   `json:"required"`
	Detail   string `json:"detail"`
	Fix      string `json:"fix,omitzero"`
}

// diagnose tries Docker if the config names it, or if `sluice up` would turn to it.
func diagnose(ctx context.Context, c *config.Config) []sandbox.Check {
	checks := native.Diagnose()
	refused := slices.ContainsFunc(checks, func(c sandbox.Check) bool { return c.Name == native.NamespacesCheck && !c.OK })
	if len(c.Docker.Tiers) == 0 && c.Docker.Host == "" && !refused {
		return checks
	}
	found := docker.Diagnose(ctx, docker.Options{Host: c.Docker.Host, Runtime: c.Docker.Runtime, Environ: os.Environ()}, c.State)
	found[0].Required = len(c.Docker.Tiers) > 0
	if found[0].OK && refused {
		found[0].Detail += "; `sluice up` and `sluice run` will use it for every tier"
		checks = slices.DeleteFunc(checks, func(c sandbox.Check) bool { return c.Name != native.NamespacesCheck })
		checks[0].Required = false
	}
	return append(checks, found...)
}

func newDoctorCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [DIR]",
		Short: "Show what this host can enforce, and how to fix what it cannot",
		Long:  "Try out what sandboxes need on this host, and look for what an overlay cannot hide in a workspace folder\n(default: the current one). Exits with 1 if jobs cannot run.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var checks []check
			for _, found := range diagnose(cmd.Context(), g.config) {
				checks = append(checks, check(found))
			}
			dir, err := filepath.Abs(filepath.Join(args...))
			if err != nil {
				return err
			}
			for _, found := range workspace.Survey(dir, g.config.State) {
				checks = append(checks, check{Name: "workspace: " + found.Name, OK: found.Fix == "", Detail: found.Detail, Fix: found.Fix})
			}
			var failure error
			for _, c := range checks {
				mark := "ok"
				if !c.OK && c.Required {
					mark, failure = "FAIL", exitCode(1)
				} else if !c.OK {
					mark = "note"
				}
				if g.json {
					continue
				}
				fmt.Fprintf(cmd.OutOrStdout(), "%-4s  %s: %s\n", mark, c.Name, textsafe.Visible(c.Detail))
				if !c.OK && c.Fix != "" {
					fmt.Fprintf(cmd.OutOrStdout(), "      fix: %s\n", textsafe.Block(c.Fix))
				}
			}
			if g.json {
				return cmp.Or(g.printJSON(cmd, map[string]any{"ok": failure == nil, "checks": checks}), failure)
			}
			return failure
		},
	}
}
