// Package loopback lets the commands of one session reach each other's TCP ports.
//
// Sandboxes that a backend has given one loopback form an island, and need no help. While there are
// two islands or more, each port of one is opened on the others too, and relayed.
package loopback

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/portal"
)

const (
	// maxRelays bounds the ports that are opened on one island.
	maxRelays = 256
	// The pause between two looks for ports grows from the one to the other while nothing changes.
	minPause, maxPause = 10 * time.Millisecond, 500 * time.Millisecond
)

// Loopback joins commands. Its zero value is ready, and it is safe for concurrent use.
type Loopback struct {
	mu      sync.Mutex
	islands []*island
	changed time.Time
	next    *time.Timer
}

type island struct {
	key     string
	members []*member
	relays  map[int]relay
}

// member has an address that tells it from others.
type member struct{ sandbox.Process }

// relay is a port on one island that leads to a member of another.
type relay struct {
	to *member
	// stop takes no more connections, and end also closes those that are open.
	stop, end func()
}

// Share makes cmd a member from before its script starts. Call leave once it has run.
func (l *Loopback) Share(cmd *sandbox.Command) (leave func()) {
	attach, m := cmd.Attach, &member{}
	cmd.Attach = func(p sandbox.Process) {
		l.join(m, p)
		if attach != nil {
			attach(p)
		}
	}
	return func() { l.leave(m) }
}

func (l *Loopback) join(m *member, p sandbox.Process) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m.Process = p
	key := p.Loopback()
	if i := slices.IndexFunc(l.islands, func(is *island) bool { return is.key == key }); key != "" && i >= 0 {
		l.islands[i].members = append(l.islands[i].members, m)
	} else {
		l.islands = append(l.islands, &island{key, []*member{m}, map[int]relay{}})
	}
	l.changed = time.Now()
	l.refresh(m)
}

func (l *Loopback) leave(m *member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.islands = slices.DeleteFunc(l.islands, func(is *island) bool {
		is.members = slices.DeleteFunc(is.members, func(other *member) bool { return other == m })
		for port, r := range is.relays {
			if len(is.members) == 0 {
				r.end()
			} else if r.to == m {
				is.drop(port)
			}
		}
		return len(is.members) == 0
	})
}

// refresh brings the relays up to date, and plans the next time. newcomer has no ports yet.
func (l *Loopback) refresh(newcomer *member) {
	if l.next != nil {
		l.next.Stop()
	}
	if len(l.islands) < 2 {
		return
	}
	owners, local := map[int]*member{}, map[*island][]int{}
	for _, is := range l.islands {
		for _, m := range is.members {
			if m == newcomer {
				continue
			}
			ports, _ := m.Ports() // one that has just ended has none
			for _, port := range ports {
				if local[is] = append(local[is], port); owners[port] == nil {
					owners[port] = m
				}
			}
		}
	}
	for _, is := range l.islands {
		if is.follow(owners, local[is]) {
			l.changed = time.Now()
		}
	}
	l.next = time.AfterFunc(min(minPause+time.Since(l.changed)/20, maxPause), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.refresh(nil)
	})
}

// follow gives the island a relay for each port but its own, and reports whether that changed anything.
func (is *island) follow(owners map[int]*member, own []int) (changed bool) {
	for port, r := range is.relays {
		if owners[port] != r.to {
			is.drop(port)
			changed = true
		}
	}
	for port, owner := range owners {
		if _, open := is.relays[port]; !open && !slices.Contains(own, port) && len(is.relays) < maxRelays {
			changed = is.open(port, owner) || changed
		}
	}
	return changed
}

// drop leaves open connections to finish, as they would when a server stops listening.
func (is *island) drop(port int) {
	is.relays[port].stop()
	delete(is.relays, port)
}

// open fails if the port is taken, by a portal for instance.
func (is *island) open(port int, to *member) bool {
	var listeners []net.Listener
	for _, ip := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		for _, m := range is.members {
			if listener, err := m.Listen(netip.AddrPortFrom(ip, uint16(port))); err == nil {
				listeners = append(listeners, listener)
				break
			}
		}
		if listeners == nil {
			return false
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	for _, listener := range listeners {
		go portal.Accept(ctx, listener, func(near net.Conn) {
			far, err := to.Dial(ctx, port)
			if err != nil {
				near.Close()
				return
			}
			defer context.AfterFunc(ctx, func() { far.Close(); near.Close() })()
			portal.Join(near, far)
		})
	}
	stop := func() {
		for _, listener := range listeners {
			listener.Close()
		}
	}
	is.relays[port] = relay{to, stop, func() { stop(); cancel() }}
	return true
}
