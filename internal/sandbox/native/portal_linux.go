package native

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/fdio"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/portal"
)

// listen has the zygote open a socket in the sandbox's namespaces. Its connections then reach the
// worker with no relay between.
func (s *box) listen(at portal.Address) (net.Listener, error) {
	if err := fdio.With(s.zygote, func(fd int) error { return send(fd, at) }); err != nil {
		return nil, err
	}
	var answer reply
	fds, err := receive(s.zygote, &answer)
	if err != nil {
		return nil, fmt.Errorf("the sandbox has ended: %w", err)
	} else if len(fds) == 0 {
		return nil, errors.New(answer.Error)
	}
	file := os.NewFile(uintptr(fds[0]), "portal")
	defer file.Close()
	return net.FileListener(file)
}

// openPortal answers the worker's message. An error means that the worker has let go.
func (c *cell) openPortal() error {
	buf := make([]byte, 2*unix.PathMax)
	n, _, err := fdio.Receive(c.worker, buf)
	if err != nil {
		return err
	}
	var at portal.Address
	if err := json.Unmarshal(buf[:n], &at, rawStrings()); err != nil {
		return err
	}
	var sockets fdSet
	defer sockets.close()
	if err := c.listen(at, &sockets); err != nil {
		return send(c.worker, failure(err))
	}
	return send(c.worker, reply{}, sockets.fds...)
}

func (c *cell) listen(at portal.Address, sockets *fdSet) error {
	family, address := unix.AF_UNIX, unix.Sockaddr(&unix.SockaddrUnix{Name: at.Address})
	switch ip, _ := netip.ParseAddrPort(at.Address); {
	case ip.Addr().Is4():
		family, address = unix.AF_INET, &unix.SockaddrInet4{Addr: ip.Addr().As4(), Port: int(ip.Port())}
	case ip.Addr().Is6():
		family, address = unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.Addr().As16(), Port: int(ip.Port())}
	case c.Alias != "" && pathset.Within(at.Address, c.Alias):
		return errors.New("that path lies in the workspace")
	case !confine.HasUnixSockets(c.Landlock, c.Writes()):
		return errors.New("on this kernel a read-only job has no Unix sockets")
	default:
		if err := c.makeScratchDirs(filepath.Dir(at.Address)); err != nil {
			return err
		}
	}
	socket := sockets.keep(unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	if sockets.err != nil {
		return os.NewSyscallError("socket", sockets.err)
	}
	if err := unix.Bind(socket, address); err != nil {
		return os.NewSyscallError("bind", err)
	}
	if family == unix.AF_UNIX {
		if err := os.Lchown(at.Address, c.id.outerUID, c.id.outerGID); err != nil {
			return err
		}
	}
	return os.NewSyscallError("listen", unix.Listen(socket, unix.SOMAXCONN))
}
