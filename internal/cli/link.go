package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/ops"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/stack"
)

// link is this command's connections, each made when it is first needed.
type link struct {
	reached bool
	stack   stack.Info
	// outdated is set if the stack's jobs can be seen and stopped, and no new one may go there.
	outdated error
	agent    *nats.Conn
	operator *nats.Conn
}

func (l *link) close() {
	l.agent.Close()
	l.operator.Close()
}

// local reports whether the stack runs on this machine, out of this state folder.
func (g *globals) local() bool { return !service.External(g.config) }

func (g *globals) keyring() keyring.Keyring {
	return keyring.Keyring{State: g.config.State, CA: g.config.NATS.CA}
}

func (g *globals) reach(ctx context.Context) (err error) {
	if g.local() && !g.link.reached {
		if g.link.stack, err = stack.Reach(ctx, g.config); errors.Is(err, stack.ErrOtherSettings) {
			g.link.outdated, err = err, nil
		}
		g.link.reached = err == nil
	}
	return err
}

func (g *globals) dial(ctx context.Context, kind keyring.Kind, name string) (*nats.Conn, error) {
	if err := g.reach(ctx); err != nil {
		return nil, err
	}
	natsContext, err := service.Context(g.config, kind, name)
	if errors.Is(err, fs.ErrNotExist) && g.local() {
		what := strings.TrimSuffix(string(kind), "s")
		return nil, fmt.Errorf("there is no %s %s, or it has been revoked; `sluice %[1]s add %[2]s` makes one", what, name)
	}
	if err != nil {
		return nil, err
	}
	// A context file that is given says who its user is.
	if operator, is := strings.CutPrefix(natsContext.User, string(keyring.Operators)+"."); is {
		g.operator = operator
	} else if natsContext.InboxPrefix != "" && natsContext.User != "" {
		if kind == keyring.Operators {
			return nil, fmt.Errorf("this needs an operator's credentials, and those given are agent %s's", natsContext.User)
		}
		if g.agentGiven && g.agent != natsContext.User {
			return nil, fmt.Errorf("the credentials given are agent %s's, not %s's", natsContext.User, g.agent)
		}
		g.agent = natsContext.User
	}
	return natsContext.Dial(nats.Name("sluice"))
}

// agentClient acts with the agent's own credentials.
func (g *globals) agentClient(ctx context.Context) (_ *client.Client, err error) {
	if g.link.agent == nil {
		if g.link.agent, err = g.dial(ctx, keyring.Agents, g.agent); err != nil {
			return nil, err
		}
	}
	if g.link.outdated != nil {
		return nil, g.link.outdated
	}
	return client.New(g.link.agent, g.agent)
}

// isOperator reports whether this command has an operator's credentials to use.
func (g *globals) isOperator() bool {
	natsContext, err := service.Context(g.config, keyring.Operators, g.operator)
	return g.local() || err == nil && strings.HasPrefix(natsContext.User, string(keyring.Operators)+".")
}

// jobClient is for looking at an agent's jobs, which an operator can do even once it is revoked.
func (g *globals) jobClient(ctx context.Context, agent string) (*client.Client, error) {
	if !g.isOperator() {
		return g.agentClient(ctx)
	}
	api, err := g.operatorClient(ctx)
	if err != nil {
		return nil, err
	}
	return client.New(api.Conn, agent)
}

func (g *globals) operatorClient(ctx context.Context) (_ ops.Client, err error) {
	if g.link.operator == nil {
		g.link.operator, err = g.dial(ctx, keyring.Operators, g.operator)
	}
	return ops.Client{Conn: g.link.operator, Operator: g.operator}, err
}

// call sends one request as the operator.
func (g *globals) call[Request, Reply any](ctx context.Context, verb ops.Verb[Request, Reply], request Request) (Reply, error) {
	api, err := g.operatorClient(ctx)
	if err != nil {
		return *new(Reply), err
	}
	return api.Call(ctx, verb, request)
}
