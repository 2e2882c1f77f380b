package audit

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/bus"
	"github.com/sluice/sluice/internal/ledger"
)

// A reader can be placed on a replica that has yet to store what the leader has acknowledged.
func TestAReplicatedLedgerIsSealedWithoutGaps(t *testing.T) {
	t.Parallel()
	var reserved []net.Listener
	var routes []*url.URL
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		reserved, routes = append(reserved, listener), append(routes, &url.URL{Scheme: "nats", Host: listener.Addr().String()})
	}
	var conn *nats.Conn
	for i, listener := range reserved {
		must(t, listener.Close())
		conn = startNATS(t, &server.Options{
			ServerName: fmt.Sprint("n", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, Routes: routes,
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port},
		})
	}
	var b *bus.Bus
	eventually(t, "the cluster has formed", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		var err error
		b, err = bus.Open(ctx, conn, 3)
		return err == nil
	})
	s := siteOn(t, b)
	for round := range 10 {
		s.fill(8)
		if s.sealAll(); round == 4 {
			s.moveAll()
		}
	}
	if s.expectWhole(); len(s.ids(ledger.Query{})) != 80 || s.bounds().First == 1 {
		t.Errorf("%d jobs are found, and the ledger is %+v", len(s.ids(ledger.Query{})), s.bounds())
	}
}
