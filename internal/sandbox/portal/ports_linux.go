package portal

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// Servers holds, for each TCP port that a command listens on, the addresses at which to try it.
type Servers map[int][]netip.Addr

// FindServers looks at the processes in a sandbox's /proc, but for the first. It thus leaves out
// portals, and the servers of other sandboxes on the same loopback.
func FindServers(proc int) Servers {
	own, holders, link := map[string]bool{}, []string{}, make([]byte, 64)
	for _, pid := range fdio.Guests(proc) {
		fds, _ := fdio.Names(proc, pid+"/fd") // it may have ended
		for _, fd := range fds {
			n, _ := unix.Readlinkat(proc, pid+"/fd/"+fd, link)
			if inode, ok := strings.CutPrefix(string(link[:max(n, 0)]), "socket:["); ok {
				own[strings.TrimSuffix(inode, "]")] = true
				holders = append(holders, pid)
			}
		}
	}
	servers, loopback4 := Servers{}, netip.AddrFrom4([4]byte{127, 0, 0, 1})
	for _, pid := range slices.Compact(holders) {
		all := map[string]netip.AddrPort{}
		if readListeners(proc, pid+"/net/tcp", all) != nil {
			continue
		}
		_ = readListeners(proc, pid+"/net/tcp6", all) // the kernel may have no IPv6
		foreign := map[uint16]bool{}
		for inode, at := range all {
			foreign[at.Port()] = foreign[at.Port()] || !own[inode]
		}
		for inode, at := range all {
			switch port, ip := int(at.Port()), at.Addr(); {
			case !own[inode]:
			case ip == netip.IPv4Unspecified():
				servers[port] = append(servers[port], loopback4)
			case !ip.IsUnspecified():
				servers[port] = append(servers[port], ip)
			case foreign[at.Port()]:
				servers[port] = append(servers[port], netip.IPv6Loopback())
			default: // some containers lack ::1
				servers[port] = append(servers[port], netip.IPv6Loopback(), loopback4)
			}
		}
		break
	}
	return servers
}

// readListeners adds the listening sockets in one of the kernel's tables, by inode.
func readListeners(proc int, table string, found map[string]netip.AddrPort) error {
	const local, state, inode, listening = 1, 3, 9, "0A"
	fd, err := fdio.Open(proc, table, unix.O_RDONLY)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), table)
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) <= inode || fields[state] != listening {
			continue
		}
		host, hexPort, _ := strings.Cut(fields[local], ":")
		raw, _ := hex.DecodeString(host)
		for i := 0; i+4 <= len(raw); i += 4 {
			binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
		}
		port, err := strconv.ParseUint(hexPort, 16, 16)
		if ip, ok := netip.AddrFromSlice(raw); ok && err == nil {
			found[fields[inode]] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
		}
	}
	return lines.Err()
}

// Ports returns the ports in order.
func (s Servers) Ports() []int { return slices.Sorted(maps.Keys(s)) }

// Dial connects to one of the servers. socket returns one from [Socket], made inside the sandbox.
func (s Servers) Dial(ctx context.Context, port int, socket func(family int) (int, error)) (conn net.Conn, err error) {
	err = unix.ECONNREFUSED
	for _, ip := range s[port] {
		family, address := sockaddr(netip.AddrPortFrom(ip, uint16(port)))
		var fd int
		if fd, err = socket(family); err != nil {
			continue
		}
		if conn, err = connect(ctx, fd, address); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("connect to port %d of the command: %w", port, err)
}

// Socket makes a TCP socket in the calling thread's namespaces.
func Socket(family int) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return fd, os.NewSyscallError("socket", err)
}

func connect(ctx context.Context, socket int, address unix.Sockaddr) (net.Conn, error) {
	file := fdio.Pollable(socket, "connection")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = file.SetWriteDeadline(time.Now()) })() // fails only once closed
	if raw.Write(func(fd uintptr) bool {
		err = unix.Connect(int(fd), address)
		return !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY)
	}) != nil {
		return nil, context.Cause(ctx)
	} else if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	return net.FileConn(file)
}
