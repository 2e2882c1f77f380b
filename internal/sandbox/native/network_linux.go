package native

import (
	"bytes"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// maxSpareNetworks bounds the untouched network namespaces that are kept.
const maxSpareNetworks = 16

// loopbacks holds the network namespaces that sandboxes share, by [sandbox.Spec.Loopback].
type loopbacks struct {
	mu    sync.Mutex
	byKey map[string]*sharedNetwork
}

type sharedNetwork struct{ namespace, users int }

// enterNetwork moves the calling thread into the sandbox's network namespace.
func (c *cell) enterNetwork() error {
	key, all := c.Spec.Loopback, &c.loopbacks
	if key == "" {
		return c.enterOwnNetwork()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if shared := all.byKey[key]; shared != nil {
		shared.users++
		c.network = shared.namespace
		return os.NewSyscallError("setns", unix.Setns(c.network, unix.CLONE_NEWNET))
	}
	err := c.enterOwnNetwork()
	if c.network > 0 {
		all.byKey[key] = &sharedNetwork{c.network, 1}
	}
	return err
}

// leave reports whether the caller was the last user of the namespace.
func (l *loopbacks) leave(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	shared := l.byKey[key]
	if shared.users--; shared.users == 0 {
		delete(l.byKey, key)
	}
	return shared.users == 0
}

// enterOwnNetwork takes a namespace that no other sandbox is in.
// Making and destroying one is the largest cost of a sandbox, and most commands never use it.
func (c *cell) enterOwnNetwork() (err error) {
	select {
	case c.network = <-c.spareNetworks:
		return os.NewSyscallError("setns", unix.Setns(c.network, unix.CLONE_NEWNET))
	default:
	}
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("%w: unshare: %w", errNoNamespaces, err)
	}
	if err := raiseLoopback(); err != nil {
		return err
	}
	c.network, err = fdio.Open(c.proc, "thread-self/ns/net", unix.O_RDONLY)
	return err
}

// leaveNetwork keeps the namespace for another sandbox if it is untouched. Every process of
// this one must be gone.
func (c *cell) leaveNetwork() {
	if c.network <= 0 || c.Spec.Loopback != "" && !c.loopbacks.leave(c.Spec.Loopback) {
		return
	}
	if c.networkUntouched() {
		select {
		case c.spareNetworks <- c.network:
			return
		default:
		}
	}
	unix.Close(c.network)
}

// networkUntouched reports whether the thread's namespace has no socket and has never carried a
// packet. A command has no right to configure it, so it is then as good as new.
func (c *cell) networkUntouched() bool {
	devices := fdio.ReadSmall(c.proc, "thread-self/net/dev")
	for line := range bytes.Lines(devices) {
		if _, counters, _ := bytes.Cut(line, []byte(":")); bytes.ContainsAny(counters, "123456789") {
			return false
		}
	}
	return bytes.Contains(devices, []byte("lo:")) && bytes.HasPrefix(fdio.ReadSmall(c.proc, "thread-self/net/sockstat"), []byte("sockets: used 0\n"))
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(socket)
	lo, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("raise loopback", unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, lo))
}
