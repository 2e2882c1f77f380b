// Package hostlist says which hosts and addresses a list takes in, for policy and the proxy alike.
package hostlist

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// maxName is the longest name that DNS allows.
const maxName = 253

// Entry is a name, "*.name", "*", an address or a range of addresses.
type Entry struct {
	// Name is empty for a Range.
	Name  string
	Range netip.Prefix
	// Port is 0 for any.
	Port uint16
}

// Parse reads an entry. Any but a range may end in ":port".
func Parse(text string) (Entry, error) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return Entry{Range: prefix.Masked()}, nil
	}
	var e Entry
	host := text
	if name, port, err := net.SplitHostPort(text); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return e, fmt.Errorf("%.80q has no valid port", text)
		}
		host, e.Port = name, uint16(number)
	}
	if address, ok := Address(host); ok {
		e.Range = netip.PrefixFrom(address, address.BitLen())
	} else if e.Name = host; host != "*" && !ValidName(strings.TrimPrefix(host, "*.")) {
		return Entry{}, fmt.Errorf("expected a host name in lower case, such as api.example.com, or an address, found %.80q", text)
	}
	return e, nil
}

// Address reads an IP address that has no zone. One that only wraps an IPv4 address is unwrapped.
func Address(host string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(host)
	return address.Unmap(), err == nil && address.Zone() == ""
}

// ValidName accepts a DNS name in lower case. It refuses one that ends in a number, such as
// 0x7f.1, which some resolvers read as an address.
func ValidName(name string) bool {
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if last == "" || strings.Trim(last, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	digits, isHex := strings.CutPrefix(last, "0x")
	numeric := strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(digits, "0123456789abcdef") == ""
	return !numeric && len(name) <= maxName
}

// Has reports whether e takes in a name or address at a port. Port 0 stands for some port.
func (e Entry) Has(host string, port uint16) bool {
	switch suffix, wild := strings.CutPrefix(e.Name, "*"); {
	case e.Port != 0 && port != 0 && e.Port != port:
		return false
	case e.Name == "":
		address, ok := Address(host)
		return ok && e.Range.Contains(address)
	case wild:
		return strings.HasSuffix(host, suffix)
	}
	return e.Name == host
}

// Host returns the name, or the first address of the range.
func (e Entry) Host() string {
	if e.Name == "" {
		return e.Range.Addr().String()
	}
	return e.Name
}

// List takes in what any of its entries does.
type List []Entry

// Of leaves out what is no entry, and so takes in nothing.
func Of(texts ...string) (list List) {
	for _, text := range texts {
		if e, err := Parse(text); err == nil {
			list = append(list, e)
		}
	}
	return list
}

// Has is [Entry.Has] for any entry.
func (l List) Has(host string, port uint16) bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.Has(host, port) })
}

// Overlaps reports whether some host and port are in both lists.
func (l List) Overlaps(other List) bool {
	meets := func(a, b List) bool {
		return slices.ContainsFunc(a, func(e Entry) bool { return b.Has(e.Host(), e.Port) })
	}
	return meets(l, other) || meets(other, l)
}
