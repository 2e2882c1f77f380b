// Package supervisor is the first process of a container: the worker's own program, which starts
// bash ahead of the command and then runs that for the worker.
//
// It dials [Socket] twice, for a link and for handing over portals, and writes [Direct] to its
// standard output. Where the runtime does not let it, as gVisor and Kata do not, it writes [Relayed]
// and uses its standard streams as the link. The link is a yamux session in which the worker opens
// four streams: orders with their answers, then standard output, error and input. Each later one carries
// a [Request]. The container ends when the link does.
package supervisor

import (
	"encoding/gob"
	"io"
	"math"
	"syscall"
	"time"

	"github.com/libp2p/go-yamux/v5"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/guest"
	"github.com/sluice/sluice/internal/sandbox/mirror"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/portal"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// Paths inside a container.
const (
	Program = guest.RunDir + "/supervisor"
	// LinkDir is mounted, and not the socket in it, on which gVisor would fail.
	LinkDir = guest.RunDir + "/link"
	Socket  = LinkDir + "/socket"
	// Trash is the folder that [ModeTidy] empties.
	Trash = guest.RunDir + "/trash"
)

// The one argument of [Program].
const (
	ModeServe = "serve"
	ModeTidy  = "tidy"
	modeEnter = "enter"
)

// The first byte of the supervisor's standard output.
const (
	Direct  = 'd'
	Relayed = 'r'
)

const (
	// Threads is how many tasks of the container the supervisor takes. It makes them all before the
	// command starts, which could leave it none.
	Threads = 16
	// Env keeps it within them.
	Env = "GOMAXPROCS=2"

	keepAlive, pingTimeout = 2 * time.Second, 20 * time.Second
	// Lease is how long a supervisor can outlive a relayed link, whose end the daemon may not pass on.
	Lease = keepAlive + 2*pingTimeout
)

// Order has one field set. Each but Kill gets an [Answer].
type Order struct {
	Setup *Setup
	Run   *Run
	Kill  bool
}

// Setup starts the shell.
type Setup struct {
	Plan  view.Plan
	Path  string
	Umask int
	// Scratch lists the tmpfs mounts, and Links the symlinks to make on them.
	Scratch []string
	Links   []pathset.Entry
	Binds   []mirror.Bind
	// Held says which limits the container's cgroup holds.
	Held map[sandbox.Limit]bool
	// Rootless is set if the container's root is the worker's user, who owns the workspace. The shell
	// then gets a user namespace, in which that user is the command's.
	Rootless bool
}

// Run is a [sandbox.Command] without its streams and portals.
type Run struct {
	Script, Dir string
	Env         map[string]string
	HasStdin    bool
	Timeout     time.Duration
}

// Answer ends an order or a request.
type Answer struct {
	Error string
	Exit  sandbox.Exit
	Ports []int
}

// Request is for one of the methods of a [sandbox.Process]. With no field set it asks for the ports.
type Request struct {
	Signal syscall.Signal
	// After the answer to Dial, the stream is the connection.
	Dial int
	// Listen hands over a socket. Over a relayed link, the supervisor listens until the stream ends,
	// and opens a stream for each connection, which starts with Number.
	Listen *portal.Address
	Number uint32
}

// Read decodes one value, and leaves what follows it in the stream.
func Read(stream io.Reader, value any) error {
	return gob.NewDecoder(unbuffered{Reader: stream}).Decode(value)
}

// unbuffered keeps package gob from adding a buffer, by having a ReadByte that it never calls.
type unbuffered struct {
	io.Reader
	io.ByteReader
}

// LinkConfig returns the settings of either end of the link.
func LinkConfig(relayed bool) *yamux.Config {
	c := yamux.DefaultConfig()
	c.LogOutput, c.MaxStreamWindowSize, c.ReadBufSize = io.Discard, 2*c.InitialStreamWindowSize, 64<<10
	c.EnableKeepAlive, c.KeepAliveInterval, c.ConnectionWriteTimeout = relayed, keepAlive, pingTimeout
	if !relayed {
		c.ConnectionWriteTimeout = math.MaxInt32 * time.Second // the socket tells when the peer is gone
	}
	return c
}
