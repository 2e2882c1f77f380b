//go:build linux

package fleet

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/stacktest"
)

// configVariable turns any program that imports this package into nats-server, so that the
// version in go.mod runs and no further program has to be linked.
const configVariable = "SLUICE_TEST_NATS_CONFIG"

func init() {
	config := os.Getenv(configVariable)
	if config == "" {
		return
	}
	options, err := server.ProcessConfigFile(config)
	var node *server.Server
	if err == nil {
		node, err = server.NewServer(options)
	}
	if err != nil {
		server.PrintAndDie(err.Error())
	}
	node.ConfigureLogger()
	node.Start()
	node.WaitForShutdown()
	os.Exit(0)
}

// Node is one NATS server.
type Node struct {
	*Service
	// Relay is nil unless the fleet is relayed.
	Relay *Relay

	clients, routes, monitor string
	config                   string
}

func newNode(t stacktest.T, name, host string, relayed bool) *Node {
	n := &Node{}
	n.Service = &Service{Name: name, t: t, ready: "Server is ready", command: func() *exec.Cmd {
		cmd := exec.Command("/proc/self/exe")
		cmd.Args[0], cmd.Env = "nats-server", []string{configVariable + "=" + n.config, "GORACE=atexit_sleep_ms=0"}
		return cmd
	}}
	for _, address := range []*string{&n.clients, &n.routes, &n.monitor} {
		listener, err := net.Listen("tcp", host+":0")
		stacktest.Must(t, err)
		defer listener.Close()
		*address = listener.Addr().String()
	}
	if relayed {
		n.Relay = NewRelay(t, host, n.clients)
	}
	return n
}

func (n *Node) url(secure bool) string {
	scheme, address := "nats://", n.clients
	if secure {
		scheme = "tls://"
	}
	if n.Relay != nil {
		address = n.Relay.Address
	}
	return scheme + address
}

func (n *Node) configuration(store, tls string, cluster []*Node) string {
	text := fmt.Sprintf("server_name: %s\nlisten: %q\nhttp: %q\nping_interval: \"3s\"\n%s\ninclude sluice.conf\n"+
		"jetstream { store_dir: %q, max_file_store: 20GB, sync_interval: always }\n", n.Name, n.clients, n.monitor, tls, store)
	if len(cluster) == 1 {
		return text
	}
	var routes []string
	for _, peer := range cluster {
		routes = append(routes, strconv.Quote("nats://"+peer.routes))
	}
	// A client that learnt of the other nodes would go past their relays.
	return text + fmt.Sprintf("cluster {\nname: sluice\nlisten: %q\nno_advertise: %t\nroutes: [%s]\n%s\n}\n", n.routes, n.Relay != nil, strings.Join(routes, ", "), tls)
}

// Healthy reports whether the node serves, and has caught up with every stream.
func (n *Node) Healthy() bool {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + n.monitor + "/healthz")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// AwaitHealth waits until the node is healthy.
func (n *Node) AwaitHealth() {
	n.t.Helper()
	stacktest.Eventually(n.t, n.Name+" is healthy", func() bool {
		time.Sleep(100 * time.Millisecond) // each failed check is logged
		return n.Healthy()
	})
}
