package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ledger"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/service"
)

const reloadAdvice = "run `sluice nats-config` again and reload the NATS server for this to take effect"

func newAgentCommand(g *globals) *cobra.Command {
	var agent registry.Agent
	add := &cobra.Command{
		Use:     "add NAME",
		Short:   "Make an agent's credentials, or change its role or workspace",
		Example: "  sluice agent add reviewer --role read-only --workspace shop",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			agent.Name = args[0]
			err := g.addUser(cmd, keyring.Agents, agent.Name, func() (err error) {
				agent.TokenHash = g.keyring().TokenHash(agent.Name)
				agent, err = g.call(cmd.Context(), ops.PutAgent, agent)
				return err
			})
			if err != nil {
				return err
			}
			row := g.agentRow(agent)
			return g.report(cmd, row, "agent %s has role %s; its credentials are in %s, and its bearer token in %s",
				row.Name, row.Role, row.Context, row.TokenFile)
		},
	}
	add.Flags().StringVar(&agent.Role, "role", "", "its role in the policy (default: default)")
	add.Flags().StringVar(&agent.Workspace, "workspace", "", "the workspace for intents that name none")
	return parent("agent", "Manage agents and their credentials", add,
		&cobra.Command{
			Use: "list", Short: "List the agents", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				agents, err := g.call(cmd.Context(), ops.Agents, ops.None{})
				var rows []agentRow
				for _, agent := range agents {
					if !agent.Revoked {
						rows = append(rows, g.agentRow(agent))
					}
				}
				if err != nil {
					return err
				}
				return g.table(cmd, rows, "NAME ROLE WORKSPACE CREDENTIALS", func(a agentRow) []any {
					return []any{a.Name, a.Role, a.Workspace, a.Context}
				})
			},
		},
		&cobra.Command{
			Use: "revoke NAME", Short: "Disconnect an agent for good, and cancel its jobs and remembered approvals", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return g.revokeUser(cmd, keyring.Agents, args[0], func() error {
					_, err := g.call(cmd.Context(), ops.RevokeAgent, ops.Name{Name: args[0]})
					return err
				})
			},
		})
}

type agentRow struct {
	registry.Agent
	Context   string `json:"context"`
	TokenFile string `json:"token_file"`
}

func (g *globals) agentRow(agent registry.Agent) agentRow {
	agent.TokenHash = ""
	return agentRow{agent, g.keyring().Path(keyring.Agents, agent.Name), g.keyring().TokenPath(agent.Name)}
}

func newOperatorCommand(g *globals) *cobra.Command {
	record := func(cmd *cobra.Command, action, name string) func() error {
		return func() error {
			_, err := g.call(cmd.Context(), ops.UsersChanged, ledger.Operation{Action: action, Subject: "operator " + name})
			return err
		}
	}
	return parent("operator", "Manage operators, whom the ledger names when they act",
		&cobra.Command{
			Use: "add NAME", Short: "Make an operator's credentials", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				if err := g.addUser(cmd, keyring.Operators, args[0], record(cmd, "add-operator", args[0])); err != nil {
					return err
				}
				path := g.keyring().Path(keyring.Operators, args[0])
				return g.report(cmd, map[string]string{"name": args[0], "context": path}, "operator %s's credentials are in %s", args[0], path)
			},
		},
		&cobra.Command{
			Use: "list", Short: "List the operators", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				names, err := g.keyring().Names(keyring.Operators)
				if err != nil {
					return err
				}
				return g.table(cmd, names, "NAME", func(name string) []any { return []any{name} })
			},
		},
		&cobra.Command{
			Use: "revoke NAME", Short: "Disconnect an operator for good", Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				if args[0] == g.operator || args[0] == keyring.DefaultOperator {
					return errors.New("neither the acting operator nor admin can be revoked")
				}
				if names, err := g.keyring().Names(keyring.Operators); err != nil || !slices.Contains(names, args[0]) {
					return cmp.Or(err, fmt.Errorf("there is no operator %s", args[0]))
				}
				return g.revokeUser(cmd, keyring.Operators, args[0], record(cmd, "revoke-operator", args[0]))
			},
		})
}

// addUser makes credentials, then registers them. New ones are taken back if that fails.
func (g *globals) addUser(cmd *cobra.Command, kind keyring.Kind, name string, register func() error) error {
	if _, err := g.operatorClient(cmd.Context()); err != nil {
		return err
	}
	_, err := g.keyring().Load(kind, name)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err := g.keyring().Ensure(kind, name, cmp.Or(g.link.stack.URL, g.publicURL())); err != nil {
		return err
	}
	if err := register(); err != nil {
		if isNew {
			err = errors.Join(err, g.keyring().Remove(kind, name))
		}
		return err
	}
	if isNew && !g.local() {
		warn(cmd, reloadAdvice)
	}
	return nil
}

func (g *globals) revokeUser(cmd *cobra.Command, kind keyring.Kind, name string, unregister func() error) error {
	if _, err := g.operatorClient(cmd.Context()); err != nil {
		return err
	}
	if err := g.keyring().Remove(kind, name); err != nil {
		return err
	}
	if err := unregister(); err != nil {
		return err
	}
	if !g.local() {
		warn(cmd, reloadAdvice)
	}
	return g.report(cmd, map[string]string{"revoked": name}, "%s is revoked", name)
}

// publicURL is the external server's address, without any credentials that the config puts in it.
func (g *globals) publicURL() string {
	natsContext, _ := service.Context(g.config, keyring.Operators, g.operator)
	var servers []string
	for server := range strings.SplitSeq(natsContext.URL, ",") {
		if parsed, err := url.Parse(strings.TrimSpace(server)); err == nil {
			parsed.User = nil
			server = parsed.String()
		}
		servers = append(servers, server)
	}
	return strings.Join(servers, ",")
}

func newNATSConfigCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "nats-config",
		Short: "Print the accounts and permissions for an external NATS server",
		Long: "Print nats-server configuration for the users in the state folder, making the services' and the first\n" +
			"operator's and agent's credentials if there are none. The output holds passwords.",
		Example: "  SLUICE_NATS_URL=nats://nats.internal:4222 sluice nats-config > sluice.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := g.keyring().Init(cmp.Or(g.publicURL(), nats.DefaultURL)); err != nil {
				return err
			}
			confined, err := g.keyring().Accounts()
			if err != nil {
				return err
			}
			accounts, err := g.keyring().ServerConfig(confined)
			if err != nil {
				return err
			}
			const advice = "# Include this beside a jetstream block that sets store_dir and `sync_interval: always`.\n"
			return g.report(cmd, map[string]string{"config": accounts}, "%s%s", advice, strings.TrimSpace(accounts))
		},
	}
}
