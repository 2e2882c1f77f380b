package portal

import (
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox"
	"github.com/sluice/sluice/internal/sandbox/confine"
	"github.com/sluice/sluice/internal/sandbox/pathset"
	"github.com/sluice/sluice/internal/sandbox/view"
)

// Listen opens a portal in the calling thread's namespaces. makeParents makes the folders above a
// Unix socket.
func Listen(at Address, plan *view.Plan, landlock int, makeParents func(path string) error) (int, error) {
	family, address := unix.AF_UNIX, unix.Sockaddr(&unix.SockaddrUnix{Name: at.Address})
	switch ip, _ := netip.ParseAddrPort(at.Address); {
	case ip.IsValid():
		family, address = sockaddr(ip)
	case plan.Spec.Home != "" && !pathset.Within(at.Address, sandbox.PrivateDir):
		return 0, errors.New("other sandboxes share that folder")
	case plan.Alias != "" && pathset.Within(at.Address, plan.Alias):
		return 0, errors.New("that path lies in the workspace")
	case !confine.HasUnixSockets(landlock, plan.Writes()):
		return 0, errors.New("on this kernel a read-only job has no Unix sockets")
	default:
		if err := makeParents(at.Address); err != nil {
			return 0, err
		}
	}
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socket", err)
	}
	_ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) // or else a port that was just used is refused
	// A host's default, such as BBR, may pace packets, which on a loopback only costs time.
	_ = unix.SetsockoptString(socket, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	if err = os.NewSyscallError("bind", unix.Bind(socket, address)); err == nil {
		err = os.NewSyscallError("listen", unix.Listen(socket, unix.SOMAXCONN))
	}
	if err != nil {
		unix.Close(socket)
	}
	return socket, err
}

func sockaddr(at netip.AddrPort) (family int, address unix.Sockaddr) {
	if at.Addr().Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

// Adopt takes over a listening socket.
func Adopt(socket int) (net.Listener, error) {
	file := os.NewFile(uintptr(socket), "portal")
	defer file.Close()
	return net.FileListener(file)
}
