//go:build linux

// Package fleet runs NATS servers, dispatchers and workers as separate processes on loopback, set
// up as docs/fleet.md says.
package fleet

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/keyring"
	"github.com/sluice/sluice/internal/stacktest"
)

// Options set a fleet up. The zero value is one NATS server with passwords.
type Options struct {
	stacktest.Options
	// Nodes is the number of NATS servers, and of each stream's replicas.
	Nodes int
	// Agents get credentials, beside the default one.
	Agents []string
	// Secure puts mutual TLS on every connection to NATS, and credentials files in place of passwords.
	Secure bool
	// Relayed leads every connection to a node through its [Node.Relay].
	Relayed bool
	// LastStore, if set, is where the last node stores its streams.
	LastStore string
}

// Fleet is NATS, running, and the means to start services on it. Its Stack is the operator's machine.
type Fleet struct {
	*stacktest.Stack
	Nodes []*Node
	// Host is the fleet's own loopback address, so that nobody takes the port of a server that is down.
	Host string
	// JS has the rights of a service.
	JS jetstream.JetStream
}

// Start returns once JetStream serves.
func Start(t stacktest.T, o Options) *Fleet {
	t.Helper()
	f := &Fleet{Host: fmt.Sprintf("127.%d.%d.%d", 1+rand.N(250), rand.N(250), 1+rand.N(250))}
	var urls []string
	for i := range max(o.Nodes, 1) {
		node := newNode(t, fmt.Sprint("nats-", i+1), f.Host, o.Relayed)
		f.Nodes, urls = append(f.Nodes, node), append(urls, node.url(o.Secure))
	}
	url := strings.Join(urls, ",")
	o.Env = append([]string{"SLUICE_NATS_URL=" + url, fmt.Sprint("SLUICE_NATS_REPLICAS=", len(f.Nodes))}, o.Env...)
	f.Stack = stacktest.New(t, o.Options)
	stacktest.Must(t, f.Keys().Init(url))
	for _, agent := range o.Agents {
		stacktest.Must(t, f.Keys().Ensure(keyring.Agents, agent, url))
	}
	accounts, tls := f.Sluice("nats-config"), ""
	if o.Secure {
		accounts, tls = f.secure(accounts)
	}
	f.Write("../sluice.conf", accounts)
	for i, node := range f.Nodes {
		store := filepath.Join(f.Dir, node.Name)
		if i == len(f.Nodes)-1 {
			store = cmp.Or(o.LastStore, store)
		}
		node.config = f.Write("../"+node.Name+".conf", node.configuration(store, tls, f.Nodes))
	}
	f.StartNATS()
	var err error
	f.JS, err = jetstream.New(f.Conn(keyring.Services, keyring.Dispatcher))
	stacktest.Must(t, err)
	return f
}

// StartNATS starts every node, for the first time or again.
func (f *Fleet) StartNATS() {
	var nodes sync.WaitGroup
	for _, node := range f.Nodes {
		nodes.Go(node.Start)
	}
	nodes.Wait()
	for _, node := range f.Nodes {
		node.AwaitHealth()
	}
}

// Keys returns the credentials on the operator's machine.
func (f *Fleet) Keys() keyring.Keyring { return keyring.Keyring{State: f.State} }

// Leader returns the node that leads a stream, or nil while there is none.
func (f *Fleet) Leader(stream string) *Node {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second) // a request can be lost
	defer cancel()
	found, err := f.JS.Stream(ctx, stream)
	if err != nil {
		return nil
	}
	at := slices.IndexFunc(f.Nodes, func(n *Node) bool { return n.Name == found.CachedInfo().Cluster.Leader })
	if at < 0 {
		return nil
	}
	return f.Nodes[at]
}

// Dispatcher starts one, with more variables in its environment.
func (f *Fleet) Dispatcher(name string, env ...string) *Service {
	f.T.Helper()
	return f.service(keyring.Dispatcher, name, env)
}

// Worker starts one, with more variables in its environment.
func (f *Fleet) Worker(name string, env ...string) *Service {
	f.T.Helper()
	return f.service(keyring.Worker, name, append(env, "SLUICE_WORKER_NAME="+name))
}

func (f *Fleet) service(program, name string, env []string) *Service {
	f.T.Helper()
	path := stacktest.Program(f.T, program)
	s := &Service{Name: name, t: f.T, ready: program + " ready", command: func() *exec.Cmd {
		cmd := f.Exec(path)
		cmd.Env = append(append(cmd.Env, "SLUICE_NATS_CONTEXT="+f.Keys().Path(keyring.Services, program)), env...)
		return cmd
	}}
	s.Start()
	return s
}
