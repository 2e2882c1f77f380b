package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/egress/hostlist"
)

const (
	// maxClients bounds a job's open connections to the proxy and the SSH agent. More wait their turn.
	maxClients = 256
	// maxDestinations bounds the hosts and ports that a job may dial, so that the ledger can name all.
	maxDestinations = 64
	// headerTimeout is how long a client may take to say where it wants to go.
	headerTimeout = 30 * time.Second
)

// Grant is what one job may reach.
type Grant struct {
	Agent string
	// Hosts holds entries of a [hostlist.List] and presets. Addresses holds the private addresses
	// that they may lead to.
	Hosts, Addresses []string
	// Project, if set, returns the hosts that the job's project adds to a preset.
	Project  func(preset string) []string
	SSHAgent bool
	// Services are reached on the sandbox's loopback. NoProxy is set if they are all that it reaches.
	Services []config.Service
	NoProxy  bool
	// BeforeDial, if set, is told of each new host:port before even its name is looked up. An error refuses it.
	BeforeDial func(destination string) error
}

// Session serves one job.
type Session struct {
	proxy            *Proxy
	grant            Grant
	hosts, addresses hostlist.List
	credentials      []*credential
	// authority signs for the hosts of the credentials. It is nil without any.
	authority *authority
	record    record

	ctx     context.Context
	cancel  context.CancelFunc
	clients chan struct{}

	mu           sync.Mutex // guards destinations, and orders serving.Add before Close
	destinations map[target]*destination
	serving      sync.WaitGroup
}

// target is where a client wants to go. Its host is a valid name or address.
type target struct {
	host string
	port uint16
}

func (t target) String() string { return net.JoinHostPort(t.host, strconv.Itoa(int(t.port))) }

// destination is a target that the job's hosts take in.
type destination struct {
	target
	// credential is nil unless the proxy ends TLS itself, to add one.
	credential *credential
	announce   func() error
	// plain and secure carry the requests that the proxy reads.
	plain, secure func() http.RoundTripper
}

// refusal is a connection that the job may not make.
type refusal struct{ advice string }

func (r *refusal) Error() string { return r.advice }

// Open starts a job's session. The caller closes it.
func (p *Proxy) Open(g Grant) (*Session, error) {
	s := &Session{proxy: p, grant: g, clients: make(chan struct{}, maxClients), destinations: map[target]*destination{}}
	s.hosts, s.addresses = p.expand(g)
	for _, c := range p.credentials {
		if c.hosts.Overlaps(s.hosts) && (c.Agents == nil || slices.Contains(c.Agents, g.Agent)) {
			s.credentials = append(s.credentials, c)
		}
	}
	if s.credentials != nil {
		var err error
		if s.authority, err = newAuthority(); err != nil {
			return nil, err
		}
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// HasCredentials reports whether the job acts with a credential or with the SSH agent.
func (s *Session) HasCredentials() bool { return s.credentials != nil || s.grant.SSHAgent }

// Close ends every connection. After it, [Grant.BeforeDial] is not called and the report is final.
func (s *Session) Close() Report {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.serving.Wait()
	return s.record.report()
}

// attend runs serve for a client's connection, and closes that when either it or the session ends.
func (s *Session) attend(conn net.Conn, serve func()) {
	defer conn.Close()
	s.mu.Lock()
	open := s.ctx.Err() == nil
	if open {
		s.serving.Add(1)
		defer s.serving.Done()
	}
	s.mu.Unlock()
	if !open {
		return
	}
	select {
	case s.clients <- struct{}{}:
		defer func() { <-s.clients }()
		defer s.closeWithSession(conn)()
		serve()
	case <-s.ctx.Done():
	}
}

func (s *Session) closeWithSession(conn net.Conn) (stop func() bool) {
	return context.AfterFunc(s.ctx, func() { conn.Close() })
}

// Serve speaks to one client in whichever protocol it starts, and closes the connection.
func (s *Session) Serve(conn net.Conn) {
	s.attend(conn, func() {
		client := &bufferedConn{conn, bufio.NewReader(conn)}
		_ = conn.SetReadDeadline(time.Now().Add(headerTimeout)) // fails only once closed
		first, err := client.reader.Peek(1)
		if err != nil {
			return
		}
		if first[0] == socksVersion {
			s.serveSOCKS(client)
		} else if start, _ := client.reader.Peek(len("CONNECT ")); string(start) == "CONNECT " {
			s.serveConnect(client)
		} else {
			s.serveRequests(client, s.forward)
		}
	})
}

// admit checks a host by its name, and puts it on record before anything is sent about it.
func (s *Session) admit(host, port string) (*destination, error) {
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	address, isAddress := hostlist.Address(host)
	if isAddress {
		host = address.String()
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || !isAddress && !hostlist.ValidName(host) {
		return nil, s.record.refuse(target{host: "?"}, "", reasonMalformed)
	}
	t := target{host, uint16(number)}
	if !s.hosts.Has(t.host, t.port) {
		return nil, s.record.refuse(t, "", reasonNotGiven)
	}
	s.mu.Lock()
	d := s.destinations[t]
	if d == nil && len(s.destinations) < maxDestinations {
		d = s.newDestination(t)
		s.destinations[t] = d
	}
	s.mu.Unlock()
	if d == nil {
		return nil, s.record.refuse(t, "", reasonTooMany)
	}
	if err := d.announce(); err != nil {
		return nil, s.record.refuse(t, "", reasonUnrecorded)
	}
	return d, nil
}

func (s *Session) newDestination(t target) *destination {
	d := &destination{target: t}
	if i := slices.IndexFunc(s.credentials, func(c *credential) bool { return c.hosts.Has(t.host, t.port) }); i >= 0 {
		d.credential = s.credentials[i]
	}
	d.announce = sync.OnceValue(func() error {
		if s.grant.BeforeDial == nil {
			return nil
		}
		return s.grant.BeforeDial(t.String())
	})
	d.plain = sync.OnceValue(func() http.RoundTripper { return s.transport(d, "http") })
	d.secure = sync.OnceValue(func() http.RoundTripper { return s.transport(d, "https") })
	return d
}

// explain returns the HTTP status and the line that tell a client why it got no connection.
func explain(err error) (status int, text string) {
	status = http.StatusBadGateway
	if refused, ok := errors.AsType[*refusal](err); ok {
		status, err = http.StatusForbidden, refused
	}
	return status, fmt.Sprintf("sluice: %v", err)
}
