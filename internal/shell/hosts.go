package shell

import (
	"net/netip"
	"slices"
	"strings"
)

// maxHost is the longest name that DNS allows.
const maxHost = 253

// HostOf returns the host, in lower case, of a URL or of [user@]host[:port or path].
// It is [UnknownHost] if that is not a known, plain name, and empty for a local socket.
func HostOf(address string) string {
	if _, rest, ok := cutScheme(address); ok {
		address = rest
	}
	if end := strings.IndexAny(address, "/?#"); end >= 0 {
		address = address[:end]
	}
	address = address[strings.LastIndexByte(address, '@')+1:]
	if inner, ok := strings.CutPrefix(address, "["); ok {
		address, _, _ = strings.Cut(inner, "]")
	} else if strings.Count(address, ":") < 2 || !isAddress(address) {
		address, _, _ = strings.Cut(address, ":")
	}
	address = strings.TrimSuffix(strings.ToLower(address), ".")
	if len(address) > maxHost || strings.Trim(address, "abcdefghijklmnopqrstuvwxyz0123456789.-_:") != "" {
		return UnknownHost
	}
	return address
}

func isAddress(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func cutScheme(address string) (scheme, rest string, ok bool) {
	scheme, rest, ok = strings.Cut(address, "://")
	return scheme, rest, ok && !strings.ContainsAny(scheme, "/?#")
}

// IsRemote reports whether text is a URL or the host:path of scp, rsync and git.
func IsRemote(text string) bool {
	colon := strings.IndexByte(text, ':')
	return colon > 0 && !strings.Contains(text[:colon], "/") && !strings.HasPrefix(text, "file:")
}

func isLoopback(host string) bool {
	if host == "" || host == "localhost" || host == "127.1" || host == "0" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	address, err := netip.ParseAddr(host)
	return err == nil && (address.IsLoopback() || address.IsUnspecified())
}

// socketHost returns the host of a path that bash opens as a connection.
func socketHost(path string) (string, bool) {
	if strings.HasPrefix(path, "/dev/tcp/") || strings.HasPrefix(path, "/dev/udp/") {
		return HostOf(path[len("/dev/tcp/"):]), true
	}
	return "", false
}

func addHost(c *Command, host string) {
	recent := c.Hosts[max(0, len(c.Hosts)-maxPossibilities):]
	if !isLoopback(host) && !slices.Contains(recent, host) {
		c.Hosts = append(c.Hosts, host)
	}
}
